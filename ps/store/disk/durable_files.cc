#include "ps/store/disk/durable_files.h"

#include <rocksdb/file_system.h>
#include <xxhash.h>

#include <filesystem>
#include <vector>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cistern::ps {
namespace {

namespace fs = std::filesystem;

void sync_and_close(rocksdb::FSWritableFile& file, const std::string& path) {
  require(file.Fsync({}, nullptr), "sync", path);
  require(file.Close({}, nullptr), "close", path);
}

}  // namespace

void require(const rocksdb::Status& status, std::string_view action, std::string_view path) {
  if (status.ok()) return;
  if (status.IsNoSpace())
    throw Error("cannot {} {}: the disk is full; free some space or use a larger disk", action, path);
  throw Error("cannot {} {}: {}", action, path, status.ToString());
}

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }

uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

void check_file(const std::string& path, const StoredFile& expected, const std::function<void(std::string_view)>& take,
                const std::shared_ptr<rocksdb::FileSystem>& files) {
  const auto file_system = files ? files : rocksdb::FileSystem::Default();
  uint64_t size = 0;
  if (file_system->FileExists(path, {}, nullptr).IsNotFound()) throw Error("{} is missing", path);
  require(file_system->GetFileSize(path, {}, &size, nullptr), "read", path);
  if (size != expected.size) throw Error("{} is damaged: it has {} bytes, not {}", path, size, expected.size);

  std::unique_ptr<rocksdb::FSSequentialFile> file;
  require(file_system->NewSequentialFile(path, {}, &file, nullptr), "read", path);
  std::vector<char> buffer(std::min(size, 256 * kKiB) + 1);
  Checksum checksum;
  for (rocksdb::Slice piece;;) {
    require(file->Read(buffer.size(), {}, &piece, buffer.data(), nullptr), "read", path);
    if (piece.empty()) break;
    checksum.add(piece.ToStringView());
    if (take) take(piece.ToStringView());
  }
  if (checksum.value() != expected.checksum) throw Error("{} is damaged: its checksum does not match", path);
}

std::string parent_of(const std::string& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).parent_path();
}

DurableFiles::DurableFiles(const std::shared_ptr<rocksdb::FileSystem>& file_system)
    : file_system_(file_system ? file_system : rocksdb::FileSystem::Default()) {}

void DurableFiles::create_folder(const std::string& path) const {
  const std::string parent = parent_of(path);
  if (file_system_->FileExists(parent, {}, nullptr).IsNotFound()) create_folder(parent);
  require(file_system_->CreateDirIfMissing(path, {}, nullptr), "create", path);
  sync_folder(parent);
}

void DurableFiles::sync_folder(const std::string& path) const {
  std::unique_ptr<rocksdb::FSDirectory> folder;
  require(file_system_->NewDirectory(path, {}, &folder, nullptr), "open", path);
  require(folder->Fsync({}, nullptr), "sync", path);
}

void DurableFiles::write(const std::string& path, std::string_view content) const {
  std::unique_ptr<rocksdb::FSWritableFile> file;
  require(file_system_->NewWritableFile(path, {}, &file, nullptr), "create", path);
  require(file->Append(content, {}, nullptr), "write", path);
  sync_and_close(*file, path);
}

void DurableFiles::copy(const std::string& from, const std::string& to, const StoredFile& expected) const {
  std::unique_ptr<rocksdb::FSWritableFile> file;
  require(file_system_->NewWritableFile(to, {}, &file, nullptr), "create", to);
  check_file(from, expected, [&](std::string_view piece) { require(file->Append(piece, {}, nullptr), "write", to); });
  sync_and_close(*file, to);
}

bool DurableFiles::link(const std::string& from, const std::string& to) const {
  if (!file_system_->LinkFile(from, to, {}, nullptr).ok()) return false;
  std::unique_ptr<rocksdb::FSWritableFile> file;
  if (!file_system_->ReopenWritableFile(to, {}, &file, nullptr).ok()) {
    remove(to);  // RocksDB syncs only what it can open for writing, so a read-only file must be copied.
    return false;
  }
  sync_and_close(*file, to);
  return true;
}

void DurableFiles::rename(const std::string& from, const std::string& to) const {
  require(file_system_->RenameFile(from, to, {}, nullptr), "rename", from);
}

void DurableFiles::remove(const std::string& path) const {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (!fs::exists(status)) return;
  if (!fs::is_directory(status)) return require(file_system_->DeleteFile(path, {}, nullptr), "remove", path);
  for (const auto& entry : fs::directory_iterator(path, ignored)) remove(entry.path());
  require(file_system_->DeleteDir(path, {}, nullptr), "remove", path);
}

}  // namespace cistern::ps
