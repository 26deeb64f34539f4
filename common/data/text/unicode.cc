#include "common/data/text/unicode.h"

#include <bit>

#include "common/base/error.h"
#include "common/data/text/byte_source.h"

namespace cistern::data {
namespace {

/// Windows-1252 from 0x80 to 0x9f. Its other bytes are their own code points.
constexpr std::u16string_view kWindowsLetters = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
static_assert(kWindowsLetters.size() == 32);

void append_utf8(char32_t letter, std::string& text) {
  if (letter < 0x80) return text.push_back(static_cast<char>(letter));
  const int followers = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>((0xff80 >> followers) | (letter >> (6 * followers))));
  for (int shift = 6 * (followers - 1); shift >= 0; shift -= 6) {
    text.push_back(static_cast<char>(0x80 | ((letter >> shift) & 0x3f)));
  }
}

bool is_utf8(std::string_view text) {
  int awaited = 0;
  for (const char letter : text) {
    const int ones = std::countl_one(static_cast<uint8_t>(letter));
    if ((ones == 1) != (awaited > 0) || ones > 4) return false;
    awaited = ones > 1 ? ones - 1 : awaited - ones;
  }
  return awaited == 0;
}

class Utf16Source final : public ByteSource {
 public:
  Utf16Source(std::unique_ptr<ByteSource> source, bool big_endian, std::string path)
      : source_(std::move(source)), big_endian_(big_endian), path_(std::move(path)) {}

  size_t read(char* destination, size_t bytes) override {
    while (taken_ == decoded_.size()) {
      if (!decode_more()) return 0;
    }
    const size_t count = decoded_.copy(destination, bytes, taken_);
    taken_ += count;
    return count;
  }

 private:
  bool decode_more() {
    const std::string units = source_->read_text(1 << 16);
    offset_ += units.size();
    source_->release(offset_);
    if (units.size() % 2 != 0 || (units.empty() && high_surrogate_ != 0)) fail();
    decoded_.clear();
    taken_ = 0;
    for (size_t at = 0; at < units.size(); at += 2) {
      const auto first = static_cast<uint8_t>(units[at]);
      const auto second = static_cast<uint8_t>(units[at + 1]);
      add(big_endian_ ? first << 8 | second : second << 8 | first);
    }
    return !units.empty();
  }

  void add(char32_t unit) {
    const bool is_low = (unit & 0xfc00) == 0xdc00;
    if (is_low != (high_surrogate_ != 0)) fail();
    if ((unit & 0xfc00) == 0xd800) {
      high_surrogate_ = unit;
      return;
    }
    append_utf8(is_low ? 0x10000 + ((high_surrogate_ & 0x3ff) << 10) + (unit & 0x3ff) : unit, decoded_);
    high_surrogate_ = 0;
  }

  [[noreturn]] void fail() const {
    throw BadInput("{} starts as UTF-16 but holds half a character; save it again as UTF-8", path_);
  }

  std::unique_ptr<ByteSource> source_;
  bool big_endian_;
  std::string path_;
  uint64_t offset_ = 0;
  std::string decoded_;
  size_t taken_ = 0;
  char32_t high_surrogate_ = 0;
};

}  // namespace

std::string_view as_utf8(std::string_view text, std::string& scratch) {
  if (is_utf8(text)) return text;
  scratch.clear();
  for (const char letter : text) {
    const auto byte = static_cast<uint8_t>(letter);
    append_utf8(byte >= 0x80 && byte < 0xa0 ? kWindowsLetters[byte - 0x80] : byte, scratch);
  }
  return scratch;
}

std::unique_ptr<ByteSource> decode_utf16(std::unique_ptr<ByteSource> source, bool big_endian, std::string path) {
  return std::make_unique<Utf16Source>(std::move(source), big_endian, std::move(path));
}

}  // namespace cistern::data
