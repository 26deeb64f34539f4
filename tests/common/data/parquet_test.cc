#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/json/from_string.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/writer.h>
#include <parquet/encryption/encryption.h>

#include <cmath>
#include <filesystem>
#include <map>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/units.h"
#include "common/data/cells.h"
#include "tests/common/data/examples.h"
#include "tests/support/support.h"

namespace cistern::data {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Type = std::shared_ptr<arrow::DataType>;
using Settings = parquet::WriterProperties::Builder;

struct Column {
  std::string name;
  Type type;
  std::string json;  ///< The cells, without the brackets around them.
};

class Parquet : public ::testing::Test {
 protected:
  std::string write(const std::vector<Column>& columns, int64_t group_rows = 1 << 20) {
    arrow::FieldVector fields;
    arrow::ArrayVector arrays;
    for (const Column& column : columns) {
      fields.push_back(arrow::field(column.name, column.type));
      arrays.push_back(*arrow::json::ArrayFromJSONString(column.type, "[" + column.json + "]"));
    }
    std::string path = folder_ / "data.parquet";
    const auto file = *arrow::io::FileOutputStream::Open(path);
    PARQUET_THROW_NOT_OK(parquet::arrow::WriteTable(*arrow::Table::Make(arrow::schema(fields), arrays),
                                                    arrow::system_memory_pool(), file, group_rows, settings_.build()));
    PARQUET_THROW_NOT_OK(file->Close());
    return path;
  }

  /// Columns for `config_` with nulls, lists and repeats.
  static std::vector<Column> random_columns(size_t rows, Random& random, Examples& examples) {
    std::vector<Column> columns = {{"tags", arrow::list(arrow::uint64())},
                                   {"label", arrow::int8()},
                                   {"user", arrow::utf8()},
                                   {"price", arrow::float64()}};
    const uint64_t null_odds = 2 + random.below(2) * 3000;
    while (examples.size() < rows) {
      const bool is_null = random.below(null_odds) == 0;
      const std::string user = fmt::format("user-{}", random.below(1000));
      Example& row = examples.emplace_back(Example{static_cast<float>(random.below(2)), {0}, {{}, {}}});
      if (!is_null) row = {row.label, {static_cast<float>(random.below(999)) / 8}, {{hash_bytes(user)}, {}}};
      for (uint64_t left = is_null ? 0 : random.below(5); left > 0; --left) row.ids[1].push_back(random.next() >> 54);
      const std::string cells[] = {fmt::format("{}", row.ids[1]), fmt::format("{}", row.label), '"' + user + '"',
                                   fmt::format("{}", row.dense[0])};
      for (size_t column = 0; column < columns.size(); ++column) {
        columns[column].json += (examples.size() > 1 ? "," : "") + (is_null && column != 1 ? "null" : cells[column]);
      }
    }
    return columns;
  }

  DataFolder folder_;
  Settings settings_;
  const DataConfig config_ = config_of({"price"}, {"user", "tags"});
};

TEST_F(Parquet, EveryTypeGivesTheKeysThatItsTextWould) {
  const Key minus_two = UINT64_MAX - 1;
  const std::pair<Column, std::vector<std::vector<Key>>> cases[] = {
      {{"tags", arrow::int8(), "-2, null, 7"}, {{minus_two}, {}, {7}}},
      {{"tags", arrow::int64(), "-2, 0"}, {{minus_two}, {0}}},
      {{"tags", arrow::uint32(), "4294967295"}, {{4294967295}}},
      {{"tags", arrow::uint64(), "18446744073709551614"}, {{minus_two}}},
      {{"tags", arrow::boolean(), "true, false"}, {{1}, {0}}},
      {{"tags", arrow::float64(), "42.0, NaN, 0.1"}, {{42}, {}, {hash_bytes("0.1")}}},
      {{"tags", arrow::float32(), "-2.0, 0.1"}, {{minus_two}, {hash_bytes("0.1")}}},
      {{"tags", arrow::decimal128(38, 0), R"("42", "-2")"}, {{42}, {minus_two}}},
      {{"tags", arrow::large_utf8(), R"("42|007", "", null)"}, {{42, hash_bytes("007")}, {}, {}}},
      {{"tags", arrow::fixed_size_binary(2), R"("ab")"}, {{hash_bytes("ab")}}},
      {{"tags", arrow::dictionary(arrow::int8(), arrow::utf8()), R"("9", "5", "9")"}, {{9}, {5}, {9}}},
      {{"tags", arrow::large_list(arrow::utf8()), R"(["1", null, "2"], [], null, ["3"])"}, {{1, 2}, {}, {}, {3}}},
      {{"tags", arrow::null(), "null"}, {{}}},
  };
  for (const auto& [column, keys] : cases) {
    Examples expected;
    for (const std::vector<Key>& ids : keys) expected.push_back({.ids = {ids}});
    EXPECT_EQ(read_all(config_of({}, {"tags"}), write({column}), {.batch_size = 1, .labels = false}), expected)
        << column.type->ToString();
  }
}

TEST_F(Parquet, NumbersAndLabelsComeInAnyType) {
  const std::vector<Column> dense = {{"half", arrow::float16(), "1.5, null"},
                                     {"large", arrow::uint64(), "9223372036854775808, 0"},
                                     {"money", arrow::decimal128(9, 2), R"("-1.25", null)"},
                                     {"text", arrow::utf8(), R"("2.5", "NA")"},
                                     {"user", arrow::struct_({arrow::field("age", arrow::int16())}), "[30], null"}};
  const DataConfig config = config_of({"half", "large", "money", "text", "user.age"}, {});
  settings_.enable_store_decimal_as_integer();
  for (const Column& label : {Column{"label", arrow::boolean(), "true, false"}, Column{"Label", arrow::int8(), "1, -1"},
                              Column{"label", arrow::utf8(), R"("yes", "no")"}}) {
    std::vector<Column> columns = dense;
    columns.push_back(label);
    EXPECT_EQ(read_all(config, write(columns)), (Examples{{1, {1.5, 0x1p63, -1.25, 2.5, 30}}, {0, {0, 0, 0, 0, 0}}}));
  }
}

TEST_F(Parquet, PlanningNamesThePlaceAndTheCauseOfAFault) {
  const std::pair<Column, std::string> faults[] = {
      {{"label", arrow::int32(), "0, 1, 5"}, "data.parquet, row 3, column 'label': '5' is not a label"},
      {{"label", arrow::int32(), "0, null, 1"}, "row 2, column 'label': the label is missing"},
      {{"label", arrow::utf8(), R"("0", "1", "spam")"}, "row 3, column 'label': 'spam' is not a label"},
      {{"price", arrow::utf8(), R"("1", "free", "3")"}, "row 2, column 'price': 'free' is not a finite"},
      {{"price", arrow::list(arrow::float32()), "[], [], []"}, "'price': its type is list of FLOAT, but it must hold"},
      {{"user", arrow::list(arrow::list(arrow::int32())), "[], [], []"}, "its type is list of list of INT32, but ids"},
  };
  for (const auto& [faulty, message] : faults) {
    std::vector<Column> columns = {faulty};
    for (const char* name : {"label", "price", "user", "tags"}) {
      if (name != faulty.name) columns.push_back({name, arrow::int32(), "1, 1, 1"});
    }
    EXPECT_THAT(testing::bad_input_message([&] { plan_data(config_, {write(columns, 2)}, {}); }), HasSubstr(message));
  }
  EXPECT_THAT(testing::bad_input_message([&] {
                read_all(config_, write({{"prize", arrow::int8(), "1"}}));
              }),
              HasSubstr("data.parquet has no column 'price'; the nearest is 'prize'"));
}

TEST_F(Parquet, ReadingRefusesAnInfiniteValue) {
  const std::string path =
      write({{"price", arrow::float64(), "1, 2, 3, 4, Inf"}, {"label", arrow::int8(), "1,1,1,1,1"}});
  EXPECT_THAT(testing::bad_input_message([&] { read_all(config_of({"price"}, {}), path); }),
              HasSubstr("row 5, column 'price': 'inf' is not a finite"));
}

TEST_F(Parquet, RandomRowsSurviveEveryLayoutAndBatchSize) {
  using parquet::Compression;
  const Compression::type codecs[] = {Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::ZSTD,
                                      Compression::GZIP,         Compression::LZ4,    Compression::BROTLI};
  for (uint64_t seed = 0; seed < 36; ++seed) {
    Random random(seed);
    Examples examples;
    const std::vector<Column> columns = random_columns(1 + random.below(9000), random, examples);
    // A small limit on the dictionary makes the writer go on with plain pages.
    settings_.compression(codecs[seed % 6])
        ->data_page_version(seed / 6 % 2 == 0 ? parquet::ParquetDataPageVersion::V1
                                              : parquet::ParquetDataPageVersion::V2)
        ->dictionary_pagesize_limit(int64_t{1} << (8 + random.below(10)))
        ->data_pagesize(int64_t{1} << (8 + random.below(10)))
        ->write_batch_size(100);
    seed < 24 ? settings_.enable_dictionary() : settings_.disable_dictionary();
    const std::string path = write(columns, int64_t{50} << random.below(10));
    const PlanOptions options{.batch_size = static_cast<uint32_t>(1 + random.below(300))};
    ASSERT_TRUE(read_all(config_, path, options) == examples) << "seed " << seed;
  }
}

TEST_F(Parquet, SkippingLeavesExactlyTheWholeRows) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Examples all;
    std::vector<Column> columns = random_columns(2 + random.below(5000), random, all);
    DataConfig config = config_;
    config.weight = "w";
    config.dense.emplace_back("count");
    Column weights{"w", arrow::int32(), "1"};
    Column counts{"count", arrow::float64(), "0"};
    Examples whole;
    for (Example& row : all) {
      const bool is_first = whole.empty();
      const uint64_t fault = is_first ? 0 : random.below(&row == &all.back() ? 4 : 1 + 20 * seed + 3);
      if (!is_first) weights.json += fault == 1 || fault == 3 ? ",-1" : ",1";
      if (!is_first) counts.json += fault == 2 || fault == 3 ? ",Inf" : ",0";
      row.dense.push_back(0);
      row.extras = {1};
      if (fault < 1 || fault > 3) whole.push_back(row);
    }
    columns.insert(columns.end(), {weights, counts});
    config.max_bad_rows = all.size() - whole.size();
    const std::string path = write(columns, int64_t{50} << random.below(8));
    const PlanOptions options{.batch_size = static_cast<uint32_t>(1 + random.below(300))};
    EXPECT_GT(config.max_bad_rows, 0);
    EXPECT_EQ(plan_data(config, {path}, options).skipped_rows, config.max_bad_rows);
    ASSERT_TRUE(read_all(config, path, options) == whole);
    --config.max_bad_rows;
    EXPECT_THAT(testing::bad_input_message([&] { plan_data(config, {path}, options); }), HasSubstr("max_bad_rows"));
  }
}

TEST_F(Parquet, ClassesTargetsGroupsAndPartitionsAreRead) {
  DataConfig config = config_of({"day"}, {"site"});
  config.labels = {{"kind", LabelKind::kBinary, {"cat", "dog"}},
                   {"grade", LabelKind::kBinary, {"2", "1"}},
                   {"paid", LabelKind::kRegression}};
  config.group = "user";
  const std::string content =
      read_file(write({{"kind", arrow::dictionary(arrow::int8(), arrow::utf8()), R"("dog", "cat")"},
                       {"grade", arrow::float32(), "2, 1"},
                       {"paid", arrow::int64(), "-7, 900"},
                       {"user", arrow::int16(), "5, 6"}}),
                kMiB);
  EXPECT_EQ(read_all(config, folder_.write("day=3/site=8/0.parquet", content), {.batch_size = 1, .groups = true}),
            (Examples{{1, {3}, {{8}}, {0, -7}, 5}, {0, {3}, {{8}}, {1, 900}, 6}}));
}

TEST_F(Parquet, LongPageHeadersAreRead) {
  const std::string id(4000, 'x');
  settings_.disable_write_page_index();
  EXPECT_EQ(read_all(config_of({}, {"user"}), write({{"user", arrow::utf8(), '"' + id + '"'}}), {.labels = false}),
            (Examples{{.ids = {{hash_bytes(id)}}}}));
}

TEST_F(Parquet, ALargeRowGroupIsNotReadFromItsStartForEachSplit) {
  if (bytes_read() == 0) GTEST_SKIP() << "this system does not count the bytes that a process reads";
  Random random(1);
  Examples examples(640'000);
  Column column{"user", arrow::uint64()};
  for (Example& example : examples) {
    example.ids = {{random.next()}};
    column.json += fmt::format("{},", example.ids[0][0]);
  }
  column.json.pop_back();
  const std::string path = write({column});
  const uint64_t before = bytes_read();
  EXPECT_TRUE(read_all(config_of({}, {"user"}), path, {.batch_size = 10'000, .labels = false}) == examples);
  // Over 64 splits, the earlier pages would come to 32 times the file, and the dictionary to 12 times.
  EXPECT_LT(bytes_read() - before, 5 * std::filesystem::file_size(path));
}

TEST_F(Parquet, PageChecksumsAreVerified) {
  settings_.enable_page_checksum()->disable_statistics();
  std::string content = read_file(write({{"user", arrow::utf8(), R"("Alice")"}}), kMiB);
  content.at(content.find("Alice")) = 'a';
  const std::string path = folder_.write("data.parquet", content);
  EXPECT_THAT(testing::bad_input_message([&] { read_all(config_of({}, {"user"}), path, {.labels = false}); }),
              AllOf(HasSubstr("data.parquet cannot be read as a Parquet file"), HasSubstr("CRC")));
}

TEST_F(Parquet, DamagedFilesAreReadOrRefused) {
  Random random(1);
  Examples examples;
  const std::string content = read_file(write(random_columns(40, random, examples), 25), kMiB);
  constexpr int kRounds = 2000;
  int refused = 0;
  for (int round = 0; round < kRounds; ++round) {
    try {
      read_all(config_, folder_.write("data.parquet", damaged(content, random)), {.batch_size = 16});
    } catch (const BadInput& error) {
      EXPECT_THAT(error.what(), HasSubstr("data.parquet"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kRounds);
}

TEST_F(Parquet, AnEmptyPageDoesNotEndAColumn) {
  settings_.disable_dictionary()->disable_write_page_index();
  std::string bytes = read_file(write({{"user", arrow::int32(), "7, 8"}}), kMiB);
  // A data page's header in Thrift's compact form, with sizes and a count of 0.
  bytes.insert(4, std::string("\x15\0\x15\0\x15\0\x2c\x15\0\x15\0\x15\6\x15\6\0\0", 17));
  EXPECT_EQ(read_all(config_of({}, {"user"}), folder_.write("a.parquet", bytes), {.batch_size = 1, .labels = false}),
            (Examples{{.ids = {{7}}}, {.ids = {{8}}}}));
}

TEST_F(Parquet, APagesHeaderMayBeAsLargeAsArrowAllows) {
  settings_.disable_dictionary()->disable_write_page_index()->max_statistics_size(8 * kMiB);
  const std::string id(2 * kMiB, 'x');  // The header has it twice, as the least and the greatest value.
  EXPECT_EQ(read_all(config_of({}, {"user"}), write({{"user", arrow::utf8(), '"' + id + '"'}}), {.labels = false}),
            (Examples{{.ids = {{hash_bytes(id)}}}}));
}

TEST_F(Parquet, AnEncryptedColumnIsRefusedByName) {
  parquet::FileEncryptionProperties::Builder encryption(arrow::util::SecureString(std::string(16, 'k')));
  settings_.encryption(encryption.set_plaintext_footer()->build());
  const std::string path = write({{"user", arrow::int32(), "7"}});
  EXPECT_THAT(testing::bad_input_message([&] { read_all(config_of({}, {"user"}), path, {.labels = false}); }),
              HasSubstr("column 'user': it is encrypted"));
}

void add_scalar(const arrow::Scalar& scalar, IdColumn& ids) {
  if (!scalar.is_valid) return;
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&scalar)) {
    for (int64_t at = 0; at < list->value->length(); ++at) add_scalar(**list->value->GetScalar(at), ids);
  } else if (const auto* number = dynamic_cast<const arrow::DoubleScalar*>(&scalar)) {
    add_id(number->value, ids);
  } else if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(&scalar)) {
    add_ids(bytes->view(), "", ids);
  } else {
    add_ids(scalar.type->id() == arrow::Type::BOOL ? (scalar.ToString() == "true" ? "1" : "0") : scalar.ToString(), "",
            ids);
  }
}

/// A column by Arrow's own reader: floats as dense values, the rest as ids.
Examples by_arrow(const arrow::ChunkedArray& column) {
  Examples examples;
  for (int64_t row = 0; row < column.length(); ++row) {
    const auto scalar = *column.GetScalar(row);
    if (arrow::is_floating(column.type()->id())) {
      const double number = scalar->is_valid ? std::stod(scalar->ToString()) : 0;
      examples.push_back({.dense = {std::isnan(number) ? 0 : static_cast<float>(number)}});
    } else {
      IdColumn ids;
      add_scalar(*scalar, ids);
      examples.push_back({.ids = {ids.keys()}});
    }
  }
  return examples;
}

TEST_F(Parquet, OtherWritersFilesGiveTheValuesThatArrowReads) {
  const std::string folder = testing::shared_data("parquet");
  if (folder.empty()) GTEST_SKIP() << "the shared data is absent";
  int compared = 0;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() != ".parquet") continue;
    const auto reader = *parquet::arrow::OpenFile(*arrow::io::ReadableFile::Open(path), arrow::system_memory_pool());
    const auto table = *reader->ReadTable();
    for (const std::string& name : table->ColumnNames()) {
      SCOPED_TRACE(path.string() + ", " + name);
      const auto column = table->GetColumnByName(name);
      const arrow::Type::type type = column->type()->id();
      const DataConfig config = arrow::is_floating(type) ? config_of({name}, {}) : config_of({}, {name});
      const auto read = [&] { return read_all(config, path, {.batch_size = 50, .labels = false}); };
      if (type == arrow::Type::TIMESTAMP) {
        EXPECT_THAT(testing::bad_input_message(read), HasSubstr("type is INT96"));
      } else {
        EXPECT_EQ(read(), by_arrow(*column));
        ++compared;
      }
    }
  }
  EXPECT_GT(compared, 100);
}

TEST_F(Parquet, NvTabularsOutputIsReadWholeThroughItsFileList) {
  const std::string folder = testing::shared_data("nvtabular/output_nvt_tmp");
  if (folder.empty()) GTEST_SKIP() << "the shared data is absent";
  std::map<std::string, Examples> columns;
  for (Key day = 1; day <= 9; ++day) {
    const auto file = arrow::io::ReadableFile::Open(fmt::format("{}/day_idx-first={}/part.0.parquet", folder, day));
    const auto table = *(*parquet::arrow::OpenFile(*file, arrow::system_memory_pool()))->ReadTable();
    for (const std::string& name : table->ColumnNames()) {
      std::ranges::copy(by_arrow(*table->GetColumnByName(name)), std::back_inserter(columns[name]));
    }
    Examples& days = columns["day_idx-first"];
    days.insert(days.end(), table->num_rows(), {.ids = {{day}}});
  }
  EXPECT_GT(columns.size(), 3);
  for (const auto& [name, expected] : columns) {
    const DataConfig config = expected[0].ids.empty() ? config_of({name}, {}) : config_of({}, {name});
    EXPECT_EQ(expected.size(), 6384);
    EXPECT_TRUE(read_all(config, folder + "/_file_list.txt", {.batch_size = 100, .labels = false}) == expected) << name;
  }
}

}  // namespace
}  // namespace cistern::data
