#include <arrow/memory_pool.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <cmath>
#include <utility>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/data/cells.h"
#include "common/data/columns.h"
#include "common/data/format_reader.h"
#include "common/data/locator.h"
#include "common/data/parquet/column.h"

namespace cistern::data {
namespace {

/// For one page of every column that is read.
constexpr int64_t kMaxDecodedBytes = 2 * kGiB;
constexpr uint64_t kMaxRowsAtOnce = 16384;

/// A list goes by its own name, and a member of a struct by its dotted path.
std::vector<std::string> leaf_names(const parquet::SchemaDescriptor& schema) {
  std::vector<std::string> names;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const auto* root = schema.GetColumnRoot(leaf);
    const auto shares_root = [&](int other) {
      return other >= 0 && other < schema.num_columns() && schema.GetColumnRoot(other) == root;
    };
    const bool is_list = schema.Column(leaf)->max_repetition_level() > 0;
    const bool alone = !shares_root(leaf - 1) && !shares_root(leaf + 1);
    names.push_back(is_list && alone ? root->name() : schema.Column(leaf)->path()->ToDotString());
  }
  return names;
}

std::string type_name(const parquet::ColumnDescriptor& type) {
  std::string name;
  for (int depth = 0; depth < type.max_repetition_level(); ++depth) name += "list of ";
  return name + (type.logical_type()->is_none() ? TypeToString(type.physical_type()) : type.logical_type()->ToString());
}

std::string label_complaint(std::string_view cell) { return LabelRule().complaint(cell); }

std::string spelled(double number) { return std::isnan(number) ? "" : fmt::format("{}", number); }

/// Planning decodes only the label, dense columns that hold text, and lists, whose entries it must count.
class ParquetReader final : public FormatReader {
 public:
  explicit ParquetReader(const DataConfig& config) : config_(config), names_(wanted_columns(config, true)) {
    properties_.set_page_checksum_verification(true);
  }

  void start(const InputFile& file, bool labels) override {
    guarded([&] {
      enter(file, labels);
      std::erase_if(columns_, [](const Column& column) { return !column.is_checked; });
    });
  }

  std::string position() override {
    Packer packer;
    packer.number(labels_ ? 1 : 0).number(row_);
    for (const Column& column : columns_) {
      if (column.is_list && left_in_group_ > 0) packer.number(column.decoder->entry());
    }
    return packer.bytes();
  }

  uint64_t check(uint64_t rows) override { return advance(rows, nullptr); }

  void resume(const InputFile& file, bool labels, std::string_view position) override {
    Unpacker unpacker(position);
    const bool planned_labels = unpacker.number() != 0;
    if (labels && !planned_labels) throw Error("the split of {} was planned without labels", file.path());
    guarded([&] {
      // The checksum covers the planned labels, so they are decoded even if they are not wanted.
      enter(file, planned_labels);
      keeps_labels_ = labels;
      const uint64_t first_row = unpacker.number();
      while (row_ < first_row) {
        if (!next_group()) file.fail_as_changed();
        const uint64_t passed = std::min(left_in_group_, first_row - row_);
        row_ += passed;
        left_in_group_ -= passed;
        if (left_in_group_ == 0) continue;
        for (Column& column : columns_) column.decoder->seek(group_, column.is_list ? unpacker.number() : passed);
      }
    });
  }

  uint64_t read(uint64_t rows, Rows& out) override { return advance(rows, &out); }

  uint64_t take_checksum() override { return std::exchange(checksum_, 0); }

 private:
  struct Column {
    size_t index = 0;  ///< As in `wanted_columns`.
    bool is_list = false;
    bool is_checked = false;
    std::unique_ptr<ParquetColumn> decoder;
  };

  void guarded(const auto& action) {
    try {
      action();
    } catch (const parquet::ParquetException& error) {
      const std::string_view cause = error.what();
      throw BadInput("{} cannot be read as a Parquet file: {}; copy or write it again", path_,
                     cause.substr(0, cause.find('\n')));
    }
  }

  void enter(const InputFile& file, bool labels) {
    columns_.clear();
    const uint64_t stamp = file.stamp();
    if (!metadata_ || file.path() != path_ || stamp != stamp_) {
      metadata_.reset();
      path_ = file.path();
      stamp_ = stamp;
      metadata_ = parquet::ParquetFileReader::OpenFile(path_, false, properties_)->metadata();
    }
    labels_ = labels;
    label_rule_ = {};
    group_ = -1;
    row_ = left_in_group_ = checksum_ = 0;
    // Writers leave out or mistype the columns of a file that has no rows.
    if (!next_group()) return;
    group_ = -1;
    left_in_group_ = 0;
    for (const uint32_t leaf : find_columns(wanted_columns(config_, labels), leaf_names(*metadata_->schema()), path_)) {
      add_column(file, static_cast<int>(leaf));
    }
  }

  bool is_sparse(size_t index) const { return index >= config_.dense.size() && !is_label(index); }
  bool is_label(size_t index) const { return index + 1 == names_.size(); }

  void add_column(const InputFile& file, int leaf) {
    const parquet::ColumnDescriptor& type = *metadata_->schema()->Column(leaf);
    const size_t index = columns_.size();
    const bool is_list = type.max_repetition_level() > 0;
    const bool is_text = type.physical_type() == parquet::Type::BYTE_ARRAY;
    auto decoder =
        open_column({file, *metadata_, properties_, dictionaries_, hash_combine(stamp_, hash_bytes(path_))}, leaf);
    if (!decoder || (is_list && !is_sparse(index))) {
      throw BadInput(
          "{}, column {}: its type is {}, but {}; convert it or leave it out of the job", path_, quote(names_[index]),
          type_name(type),
          is_sparse(index) ? "ids must be integers, text or lists of them" : "it must hold one number a row");
    }
    const bool is_checked = is_list || is_label(index) || (is_text && !is_sparse(index));
    columns_.push_back({index, is_list, is_checked, std::move(decoder)});
  }

  /// Goes to the next row group that has rows, without opening its columns.
  bool next_group() {
    while (left_in_group_ == 0 && group_ + 1 < metadata_->num_row_groups()) {
      const int64_t rows = metadata_->RowGroup(++group_)->num_rows();
      if (rows < 0 || rows > INT32_MAX) throw parquet::ParquetException("a row group claims ", rows, " rows");
      left_in_group_ = rows;
    }
    return left_in_group_ > 0;
  }

  uint64_t advance(uint64_t rows, Rows* out) {
    const uint64_t first = row_;
    guarded([&] {
      while (row_ - first < rows) {
        if (left_in_group_ == 0) {
          if (!next_group()) return;
          for (Column& column : columns_) column.decoder->seek(group_, 0);
        }
        const uint64_t count = std::min({rows - (row_ - first), left_in_group_, kMaxRowsAtOnce});
        numbers_.resize(count);
        for (Column& column : columns_) decode(column, out);
        for (const uint64_t end = row_ + count; row_ < end; ++row_) checksum_ += mix64(stamp_ + row_);
        left_in_group_ -= count;
      }
    });
    return row_ - first;
  }

  /// Takes as many rows as `numbers_` has room for.
  void decode(Column& column, Rows* out) try {
    if (is_sparse(column.index)) {
      const size_t slot = column.index - config_.dense.size();
      unused_ids_.clear();
      column.decoder->read_ids(numbers_.size(), config_.sparse[slot].separator, out ? out->sparse[slot] : unused_ids_);
    } else if (is_label(column.index)) {
      column.decoder->read_numbers(numbers_, label_complaint);
      take_labels(grow(out && keeps_labels_ ? &out->labels : nullptr));
    } else {
      column.decoder->read_numbers(numbers_, dense_complaint);
      take_dense(grow(out ? &out->dense[column.index] : nullptr));
    }
  } catch (const CellFault& fault) {
    throw BadInput("{}, row {}, column {}: {}", path_, row_ + fault.row + 1, quote(names_[column.index]),
                   fault.complaint);
  }

  /// Room for `numbers_` at the end of a column or, if there is none, in scratch memory.
  float* grow(std::vector<float>* column) {
    unused_values_.clear();
    std::vector<float>& values = column ? *column : unused_values_;
    values.resize(values.size() + numbers_.size());
    return values.data() + values.size() - numbers_.size();
  }

  void take_dense(float* to) {
    for (size_t row = 0; row < numbers_.size(); ++row) {
      const std::optional<float> value = dense_value(numbers_[row]);
      if (!value) throw CellFault{row, dense_complaint(spelled(numbers_[row]))};
      to[row] = *value;
    }
  }

  void take_labels(float* to) {
    for (size_t row = 0; row < numbers_.size(); ++row) {
      const std::optional<float> value = label_rule_(numbers_[row]);
      if (!value) throw CellFault{row, label_rule_.complaint(spelled(numbers_[row]))};
      to[row] = *value;
      checksum_ += mix64(row_ + row + 1) * static_cast<uint64_t>(*value != 0);
    }
  }

  const DataConfig& config_;
  const std::vector<std::string> names_;
  arrow::ProxyMemoryPool counted_pool_{arrow::system_memory_pool()};
  arrow::CappedMemoryPool pool_{&counted_pool_, kMaxDecodedBytes};
  parquet::ReaderProperties properties_{&pool_};
  DictionaryCache dictionaries_;

  std::string path_;
  uint64_t stamp_ = 0;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<Column> columns_;
  bool labels_ = true;
  bool keeps_labels_ = true;
  LabelRule label_rule_;

  int group_ = -1;
  uint64_t left_in_group_ = 0;
  uint64_t row_ = 0;
  uint64_t checksum_ = 0;

  std::vector<double> numbers_;
  std::vector<float> unused_values_;
  IdColumn unused_ids_;
};

}  // namespace

std::unique_ptr<FormatReader> make_parquet_reader(const DataConfig& config) {
  return std::make_unique<ParquetReader>(config);
}

}  // namespace cistern::data
