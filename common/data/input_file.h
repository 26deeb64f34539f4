#pragma once

#include <cstdint>
#include <string>

namespace cistern::data {

/// A regular file, open for reading at any offset. Every failure throws BadInput.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  /// Returns fewer than `bytes` only at the end of the file.
  size_t read(uint64_t offset, void* destination, size_t bytes) const;
  std::string read(uint64_t offset, size_t bytes) const;

  /// A hash of the size and both ends. It is cheap, survives copying, and differs after most changes.
  uint64_t stamp() const;

  /// Throws the error for a file that is no longer the one that was planned.
  [[noreturn]] void fail_as_changed() const;

 private:
  std::string path_;
  int descriptor_;
  uint64_t size_ = 0;
};

}  // namespace cistern::data
