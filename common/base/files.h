#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cistern {

/// The whole of a small file. Throws BadInput if it cannot be read or holds more than `max_bytes`.
std::string read_file(const std::string& path, uint64_t max_bytes);

/// Writes, syncs and renames, so that a crash leaves the old content or the new. Throws Error.
void write_file_atomically(const std::string& path, std::string_view content);

/// Writes all of `content` to a descriptor. Returns false, with errno set, if that fails.
bool write_all(int descriptor, std::string_view content);

/// The text for the current errno.
std::string last_system_error();

/// A new private folder, removed with its content on destruction.
class TemporaryFolder {
 public:
  /// Under `parent`, or under the system's temporary folder if that is empty.
  explicit TemporaryFolder(const std::string& parent = "");
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace cistern
