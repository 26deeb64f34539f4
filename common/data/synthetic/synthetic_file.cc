#include "common/data/synthetic/synthetic_file.h"

#include <arrow/io/file.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <cmath>

#include "common/base/error.h"
#include "common/data/synthetic/zipf.h"

namespace cistern::data {
namespace {

/// A label is drawn from a logistic model, to whose logit every cell adds a term of mean 0.
constexpr double kBias = -1;
constexpr double kLogitDeviation = 2;
/// A dense value is a count whose logarithm is uniform up to this.
constexpr double kLogOfLargestCount = 8;

/// From [0, 1) to mean 0 and variance 1.
double standardised(double uniform) { return (uniform - 0.5) * std::sqrt(12.0); }

std::shared_ptr<parquet::schema::GroupNode> schema_of(const World& world) {
  using namespace parquet;
  schema::NodeVector columns;
  const auto add = [&](const std::string& name, Type::type type, ConvertedType::type meaning) {
    columns.push_back(schema::PrimitiveNode::Make(name, Repetition::REQUIRED, type, meaning));
  };
  for (const std::string& name : world.dense) add(name, Type::FLOAT, ConvertedType::NONE);
  for (const std::string& name : world.sparse) add(name, Type::INT32, ConvertedType::UINT_32);
  add("label", Type::FLOAT, ConvertedType::NONE);
  return std::static_pointer_cast<schema::GroupNode>(schema::GroupNode::Make("schema", Repetition::REQUIRED, columns));
}

/// Writes the next column of `group`, drawing each cell from its row's logit so far.
template <typename Stored>
void write_column(parquet::RowGroupWriter& group, std::vector<double>& logits, const auto& draw) {
  std::vector<typename Stored::c_type> values;
  values.reserve(logits.size());
  for (double& logit : logits) values.push_back(draw(logit));
  auto& column = static_cast<parquet::TypedColumnWriter<Stored>&>(*group.NextColumn());
  column.WriteBatch(static_cast<int64_t>(values.size()), nullptr, nullptr, values.data());
}

void write_group(const World& world, uint64_t rows, Random& random, parquet::RowGroupWriter& group) {
  const double weight = kLogitDeviation / std::sqrt(static_cast<double>(world.dense.size() + world.sparse.size()));
  std::vector<double> logits(rows, kBias);
  for (size_t column = 0; column < world.dense.size(); ++column) {
    write_column<parquet::FloatType>(group, logits, [&](double& logit) {
      const double size = random.uniform();
      logit += (column % 2 == 0 ? weight : -weight) * standardised(size);
      return static_cast<float>(std::floor(std::expm1(size * kLogOfLargestCount)));
    });
  }
  const Zipf zipf(world.keys_per_slot, world.exponent);
  for (size_t slot = 0; slot < world.sparse.size(); ++slot) {
    const uint64_t slot_seed = hash_combine(world.seed, slot);
    write_column<parquet::Int32Type>(group, logits, [&](double& logit) {
      const uint64_t id = zipf(random) - 1;
      logit += weight * standardised(Random(hash_combine(slot_seed, id)).uniform());
      return static_cast<int32_t>(id);
    });
  }
  write_column<parquet::FloatType>(
      group, logits, [&](double logit) { return random.uniform() * (1 + std::exp(-logit)) < 1 ? 1.0F : 0.0F; });
}

}  // namespace

void write_synthetic_file(const World& world, uint64_t stream, uint64_t rows, const std::string& path) try {
  parquet::WriterProperties::Builder properties;
  properties.disable_dictionary()->enable_page_checksum()->max_rows_per_page(world.page_rows);
  PARQUET_ASSIGN_OR_THROW(const auto file, arrow::io::FileOutputStream::Open(path));
  const auto writer = parquet::ParquetFileWriter::Open(file, schema_of(world), properties.build());
  Random random(hash_combine(~world.seed, stream));
  for (uint64_t done = 0; done < rows; done += world.group_rows) {
    write_group(world, std::min<uint64_t>(world.group_rows, rows - done), random, *writer->AppendRowGroup());
  }
  writer->Close();
  PARQUET_THROW_NOT_OK(file->Close());
} catch (const parquet::ParquetException& error) {
  throw Error("cannot write {}: {}", path, error.what());
}

}  // namespace cistern::data
