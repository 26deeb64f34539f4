#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cistern::data {

/// Writes numbers and strings one after another: base-128 varints, and strings after their length.
class Packer {
 public:
  Packer& number(uint64_t value);
  Packer& text(std::string_view value);
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Reads what a Packer wrote, in the same order. Throws Error past the end. `bytes` must outlive it.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}
  uint64_t number();
  std::string_view text();
  bool done() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

/// Consecutive rows of one file. A split's locator is a list of these.
struct Piece {
  std::string path;
  uint64_t stamp = 0;    ///< InputFile::stamp when it was planned.
  std::string position;  ///< FormatReader::position at the first row.
  uint64_t rows = 0;
  uint64_t checksum = 0;  ///< FormatReader::take_checksum over these rows.
};

inline constexpr size_t kMaxLocatorBytes = 1 << 20;

std::string encode_locator(const std::vector<Piece>& pieces);
std::vector<Piece> decode_locator(std::string_view locator);

}  // namespace cistern::data
