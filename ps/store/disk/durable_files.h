#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace rocksdb {
class FileSystem;
class Status;
}  // namespace rocksdb

struct XXH3_state_s;

namespace cistern::ps {

/// Throws Error unless `status` is fine. `action` completes "cannot ...".
void require(const rocksdb::Status& status, std::string_view action, std::string_view path);

/// `hash_bytes` of all that is added.
class Checksum {
 public:
  Checksum();
  void add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

struct StoredFile {
  std::string name;
  uint64_t size = 0;
  uint64_t checksum = 0;

  bool operator==(const StoredFile&) const = default;
};

/// Reads the file at `path`, handing its bytes to `take` if that is set. A null `files` is the real file system.
/// Throws Error, naming it, unless it has the size and checksum of `expected`.
void check_file(const std::string& path, const StoredFile& expected,
                const std::function<void(std::string_view)>& take = {},
                const std::shared_ptr<rocksdb::FileSystem>& files = {});

/// Every change that is made to a checkpoint. A new name lasts only once its folder is synced. All throw Error.
class DurableFiles {
 public:
  /// Null: the real file system.
  explicit DurableFiles(const std::shared_ptr<rocksdb::FileSystem>& file_system);

  /// With its missing parents. Their names are synced.
  void create_folder(const std::string& path) const;
  void sync_folder(const std::string& path) const;
  /// These three sync the content. `link` returns false if the file system cannot link these paths.
  void write(const std::string& path, std::string_view content) const;
  void copy(const std::string& from, const std::string& to, const StoredFile& expected) const;
  bool link(const std::string& from, const std::string& to) const;
  void rename(const std::string& from, const std::string& to) const;
  /// A file, or a folder with its content. It need not exist.
  void remove(const std::string& path) const;

 private:
  std::shared_ptr<rocksdb::FileSystem> file_system_;
};

/// The absolute path of the folder that holds `path`.
std::string parent_of(const std::string& path);

}  // namespace cistern::ps
