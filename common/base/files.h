#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace cistern {

/// Owns a file descriptor; -1 is none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  /// With the flags of open(2). On failure it holds none, and errno is set.
  static Descriptor open(const std::string& path, int flags);

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// The whole of a small file. Throws BadInput if it cannot be read or holds more than `max_bytes`.
std::string read_file(const std::string& path, uint64_t max_bytes);

/// Writes, syncs and renames, so that a crash leaves the old content or the new. Throws Error.
void write_file_atomically(const std::string& path, std::string_view content);

/// Each throws Error. The last two sync the folder, so that the change outlasts a crash.
void sync_folder(const std::string& folder);
void create_empty_file(const std::string& path);
void remove_file(const std::string& path);

/// `stem` + `extension`, with a number between them if that exists.
std::string unused_name(const std::string& stem, const std::string& extension = "");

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
