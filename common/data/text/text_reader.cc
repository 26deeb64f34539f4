#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/data/cells.h"
#include "common/data/columns.h"
#include "common/data/format_reader.h"
#include "common/data/text/layout.h"
#include "common/data/text/records.h"
#include "common/data/text/text_opener.h"
#include "common/data/text/unicode.h"

namespace cistern::data {
namespace {

/// Whether the comma in a number such as 1,234 could also separate thousands.
bool may_group_thousands(std::string_view number) {
  if (number.starts_with('-') || number.starts_with('+')) number.remove_prefix(1);
  const size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number[0] != '0' && number.size() == comma + 4;
}

/// Where a file first showed each way to write a fraction; empty if it has not.
struct DecimalMarks {
  std::string point;
  std::string comma;
  std::string doubtful_comma;
};

class TextReader final : public FormatReader {
 public:
  explicit TextReader(const DataConfig& config) : config_(config), names_(wanted_columns(config, true)) {}

  void start(const InputFile& file, bool labels) override {
    layout_ = detect_layout(file, config_, labels);
    enter(file, labels, open_text(file), {}, 0);
    for (uint64_t record = 0; record < layout_.leading_records; ++record) records_.next();
  }

  std::string position() override {
    Packer packer;
    layout_.pack(packer);
    packer.number(records_.place().offset).number(records_.place().line).number(row_).text(records_.bookmark());
    return packer.bytes();
  }

  uint64_t check(uint64_t rows) override {
    uint64_t done = 0;
    for (; done < rows && next_row(); ++done) {
      for (size_t column = 0; column < config_.dense.size(); ++column) {
        if (float count = 0; parse_count(cell(column), count)) continue;
        dense(column);
        if (marks_.point.empty()) note_point(column);
      }
      if (labels_) label();
    }
    return done;
  }

  void finish() override {
    const std::string& comma = marks_.comma.empty() ? marks_.doubtful_comma : marks_.comma;
    if (!comma.empty() && !marks_.point.empty()) {
      throw BadInput("{} has a comma, but {} has a point; use one decimal mark, and none between thousands", comma,
                     marks_.point);
    }
    if (marks_.comma.empty() && !marks_.doubtful_comma.empty()) {
      throw BadInput("{} may have a decimal comma or one between thousands; use a decimal point, or remove it", comma);
    }
  }

  void resume(const InputFile& file, bool labels, std::string_view position) override {
    Unpacker unpacker(position);
    layout_ = TextLayout::unpack(unpacker);
    const auto is_outside = [&](uint32_t place) { return place >= layout_.fields; };
    if (layout_.places.size() < names_.size() - (labels ? 0 : 1) || std::ranges::any_of(layout_.places, is_outside)) {
      throw Error("the split of {} was planned for other columns than are read", file.path());
    }
    const TextPlace place{unpacker.number(), unpacker.number()};
    const uint64_t row = unpacker.number();
    enter(file, labels, seeker_.open_at(file, place.offset, unpacker.text()), place, row);
  }

  uint64_t read(uint64_t rows, Rows& out) override {
    uint64_t done = 0;
    for (; done < rows && next_row(); ++done) {
      for (size_t column = 0; column < out.dense.size(); ++column) {
        float count = 0;
        out.dense[column].push_back(parse_count(cell(column), count) ? count : dense(column));
      }
      for (size_t slot = 0; slot < out.sparse.size(); ++slot) read_ids(slot, out.sparse[slot]);
      if (labels_) out.labels.push_back(label());
    }
    return done;
  }

  uint64_t take_checksum() override { return std::exchange(checksum_, 0); }

 private:
  void enter(const InputFile& file, bool labels, std::unique_ptr<ByteSource> source, TextPlace place, uint64_t row) {
    path_ = file.path();
    labels_ = labels;
    row_ = row;
    checksum_ = 0;
    label_rule_ = {};
    marks_ = {};
    records_.open(std::move(source), place, layout_.separator, path_);
  }

  bool next_row() {
    do {
      if (!records_.next()) return false;
    } while (records_.hash() == layout_.header_hash);
    const auto fields = records_.fields();
    bool fits = fields.size() == layout_.fields;
    for (size_t field = layout_.named_fields; fits && field < fields.size(); ++field)
      fits = trim(fields[field]).empty();
    if (!fits) fail_field_count();
    checksum_ += hash_combine(row_++, records_.hash());
    return true;
  }

  [[noreturn]] void fail_field_count() const {
    const size_t found = records_.fields().size();
    const size_t expected = found == layout_.fields ? layout_.named_fields : layout_.fields;
    const std::string separator = quote({&layout_.separator, 1});
    throw BadInput("{}, line {}: found {} of {} fields in the row that starts with {}; {}", path_, records_.line(),
                   found, expected, quote(records_.fields()[0]),
                   found > expected ? "put a cell that holds " + separator + " in double quotes"
                                    : "complete the row, or remove it if it is no data");
  }

  /// Columns count as in `wanted_columns`.
  std::string_view cell(size_t column) {
    const std::string_view field = records_.fields()[layout_.places[column]];
    return records_.is_ascii() ? field : as_utf8(field, converted_);
  }

  std::string place_of(size_t column) const {
    return fmt::format("{}, line {}, column {}", path_, records_.line(), quote(names_[column]));
  }

  [[noreturn]] void fail(size_t column, const std::string& complaint) const {
    throw BadInput("{}: {}", place_of(column), complaint);
  }

  void note(std::string& mark, size_t column) {
    if (mark.empty()) mark = place_of(column) + ": " + quote(cell(column));
  }

  void note_point(size_t column) {
    const std::string_view text = cell(column);
    if (text.find('.') != std::string_view::npos && text.find_first_of("0123456789") != std::string_view::npos) {
      note(marks_.point, column);
    }
  }

  std::optional<double> number(size_t column) {
    const std::string_view text = cell(column);
    if (const std::optional<double> plain = parse_number(text)) return plain;
    const size_t comma = text.find(',');
    if (comma == std::string_view::npos) return std::nullopt;
    respelled_ = text;
    respelled_[comma] = '.';
    note(may_group_thousands(trim(text)) ? marks_.doubtful_comma : marks_.comma, column);
    return parse_number(respelled_);
  }

  float dense(size_t column) {
    const std::optional<double> parsed = number(column);
    const std::optional<float> value = parsed ? dense_value(*parsed) : std::nullopt;
    if (!value) fail(column, dense_complaint(cell(column)));
    return *value;
  }

  float label() {
    const size_t column = names_.size() - 1;
    const std::optional<double> parsed = number(column);
    const std::optional<float> value = parsed ? label_rule_(*parsed) : std::nullopt;
    if (!value) fail(column, label_rule_.complaint(cell(column)));
    return *value;
  }

  void read_ids(size_t slot, IdColumn& ids) {
    const size_t column = config_.dense.size() + slot;
    add_ids(cell(column), config_.sparse[slot].separator, ids);
    if (ids.overflows()) fail(column, overflow_complaint());
    ids.end_row();
  }

  const DataConfig& config_;
  const std::vector<std::string> names_;
  TextSeeker seeker_;
  RecordReader records_;
  std::string converted_;
  std::string respelled_;

  std::string path_;
  TextLayout layout_;
  bool labels_ = true;
  uint64_t row_ = 0;
  uint64_t checksum_ = 0;
  LabelRule label_rule_;
  DecimalMarks marks_;
};

}  // namespace

std::unique_ptr<FormatReader> make_text_reader(const DataConfig& config) {
  return std::make_unique<TextReader>(config);
}

}  // namespace cistern::data
