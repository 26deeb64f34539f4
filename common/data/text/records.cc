#include "common/data/text/records.h"

#include <algorithm>
#include <cstring>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/data/cells.h"

namespace cistern::data {
namespace {

constexpr size_t kReadBytes = 64 * kKiB;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kQuoteAdvice = "put such a cell in quotes and double the quotes within it";

bool ends_line(char letter) { return letter == '\n' || letter == '\r'; }

bool is_all_ascii(std::string_view text) {
  uint64_t seen = 0;
  for (uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    seen |= word;
  }
  for (const char letter : text) seen |= static_cast<uint8_t>(letter);
  return (seen & 0x8080808080808080) == 0;
}

}  // namespace

void RecordReader::open(std::unique_ptr<ByteSource> source, TextPlace place, char separator, const std::string& path) {
  source_ = std::move(source);
  place_ = place;
  separator_ = separator;
  path_ = path;
  start_ = filled_ = 0;
  exhausted_ = false;
  read_more();
}

bool RecordReader::next() {
  const auto is_blank = [](std::string_view field) { return trim(field).empty(); };
  while (start_ < filled_ || !exhausted_) {
    if (!take_record()) {
      read_more();
    } else if (!std::ranges::all_of(fields_, is_blank)) {
      return true;
    }
  }
  return false;
}

bool RecordReader::take_record() {
  const char* const start = buffer_.data() + start_;
  // Files that were joined end to end have a mark at each seam.
  const char* const first = start + (std::string_view(start, end()).starts_with(kByteOrderMark) ? 3 : 0);
  const char* const last = split_record(first);
  if (last == nullptr) return false;
  const std::string_view record(first, last);
  if (record.find('\0') != std::string_view::npos) fail("a zero byte, which text never holds; the file is damaged");
  hash_ = hash_bytes(record);
  is_ascii_ = is_all_ascii(record);
  unescape_fields();
  const size_t ending = last == end() ? 0 : last + 1 < end() && last[0] == '\r' && last[1] == '\n' ? 2 : 1;
  const size_t size = last - start + ending;
  start_ += size;
  line_ = place_.line;
  place_ = {place_.offset + size, place_.line + inner_lines_ + 1};
  return true;
}

const char* RecordReader::split_record(const char* at) {
  const char separator = separator_;
  fields_.clear();
  escaped_.clear();
  inner_lines_ = 0;
  for (;; ++at) {
    while (*at == ' ') ++at;
    if (*at == '"') {
      at = split_quoted(at);
      if (at == nullptr) return nullptr;
    } else {
      const char* const field = at;
      while (*at != separator && !ends_line(*at)) ++at;
      fields_.emplace_back(field, at - field);
    }
    // One more byte must be known, since a CR may have an LF behind it.
    if (*at != separator) return exhausted_ || at + 1 < end() ? at : nullptr;
    if (fields_.size() == kMaxFields) fail(fmt::format("more than the limit of {} fields", format_count(kMaxFields)));
  }
}

const char* RecordReader::split_quoted(const char* quote) {
  bool escaped = false;
  const char* at = quote + 1;
  for (; at < end() && (*at != '"' || at[1] == '"'); ++at) {
    escaped |= *at == '"' || *at == '\r';
    if (*at == '\n' || (*at == '\r' && at[1] != '\n')) ++inner_lines_;
    if (*at == '"') ++at;
  }
  if (at == end()) {
    if (exhausted_) fail(fmt::format("field {} opens a quote that never closes; {}", fields_.size() + 1, kQuoteAdvice));
    return nullptr;
  }
  if (escaped) escaped_.push_back(fields_.size());
  fields_.emplace_back(quote + 1, at);
  for (++at; *at == ' ';) ++at;
  if (*at != separator_ && !ends_line(*at)) {
    fail(fmt::format("field {} goes on after its closing quote; {}", fields_.size(), kQuoteAdvice));
  }
  return at;
}

/// Halves doubled quotes and turns every line ending into LF, in place.
void RecordReader::unescape_fields() {
  for (const uint32_t index : escaped_) {
    const std::string_view field = fields_[index];
    char* const first = buffer_.data() + (field.data() - buffer_.data());
    char* to = first;
    for (size_t at = 0; at < field.size(); ++at) {
      if (field[at] == '"' || field.substr(at).starts_with("\r\n")) ++at;
      *to++ = field[at] == '\r' ? '\n' : field[at];
    }
    fields_[index] = {first, to};
  }
}

void RecordReader::read_more() {
  filled_ -= start_;
  if (filled_ > kMaxRecordBytes) {
    fail(fmt::format("the row is longer than the limit of {}; is a quote left open?", format_bytes(kMaxRecordBytes)));
  }
  if (filled_ > 0) std::memmove(buffer_.data(), buffer_.data() + start_, filled_);
  start_ = 0;
  source_->release(place_.offset);
  // Doubling keeps the time for a long record, which is split again after each read, linear.
  const size_t target = std::min(filled_ + std::max(filled_, kReadBytes), kMaxRecordBytes + 2);
  buffer_.resize(std::max(buffer_.size(), target + 1));
  while (filled_ < target && !exhausted_) {
    const size_t count = source_->read(buffer_.data() + filled_, target - filled_);
    filled_ += count;
    exhausted_ = count == 0;
  }
  buffer_[filled_] = '\n';
}

void RecordReader::fail(std::string_view problem) const {
  throw BadInput("{}, line {}: {}", path_, place_.line, problem);
}

}  // namespace cistern::data
