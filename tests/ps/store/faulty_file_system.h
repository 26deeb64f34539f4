#pragma once

#include <rocksdb/file_system.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/base/random.h"

namespace cistern::ps {

/// Works on real files under one root, and knows beside them what a power cut would leave: only content whose file was
/// synced, under names whose folder was synced. It can also be full, slow or broken.
class FaultyFileSystem : public rocksdb::FileSystemWrapper {
 public:
  /// By path below the folder asked for. A folder's path ends in a slash.
  using Image = std::map<std::string, std::string>;

  explicit FaultyFileSystem(const std::string& root);

  /// `folder` after a crash. Each change that was not synced survives with the probability `luck`.
  Image crash(const std::string& folder, double luck, Random& random);
  static void unpack(const Image& image, const std::string& folder);

  /// Called before each change and each sync, on the thread that makes it.
  std::function<void(const std::string& path)> before_change;
  /// Called before each read of a block; false fails the read.
  std::function<bool()> before_read;
  /// Links between two paths of which just one starts with this fail, as between two file systems.
  std::string other_device;
  bool ignores_file_syncs = false;
  bool ignores_folder_syncs = false;
  std::atomic<int64_t> room = INT64_MAX;  ///< Bytes that can still be written.
  std::atomic<uint64_t> refused_writes = 0;

 private:
  struct Node;
  using NodePointer = std::shared_ptr<Node>;
  class File;
  class Folder;
  class Reader;
  using IOStatus = rocksdb::IOStatus;
  using Options = const rocksdb::IOOptions&;
  using Context = rocksdb::IODebugContext*;
  using Path = const std::string&;

  const char* Name() const override { return "FaultyFileSystem"; }
  IOStatus NewWritableFile(Path path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file, Context context) override;
  IOStatus ReopenWritableFile(Path path, const rocksdb::FileOptions& options,
                              std::unique_ptr<rocksdb::FSWritableFile>* file, Context context) override;
  IOStatus NewRandomAccessFile(Path path, const rocksdb::FileOptions& options,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file, Context context) override;
  IOStatus NewDirectory(Path path, Options options, std::unique_ptr<rocksdb::FSDirectory>* folder,
                        Context context) override;
  IOStatus CreateDirIfMissing(Path path, Options options, Context context) override;
  IOStatus DeleteFile(Path path, Options options, Context context) override;
  IOStatus DeleteDir(Path path, Options options, Context context) override;
  IOStatus RenameFile(Path from, Path to, Options options, Context context) override;
  IOStatus LinkFile(Path from, Path to, Options options, Context context) override;

  /// Makes the real change, and if that works, the same in the model.
  IOStatus change(Path path, const std::function<IOStatus()>& real, const std::function<void()>& model);
  NodePointer& node_at(Path path);

  const std::string root_;
  std::mutex mutex_;
  NodePointer top_;
};

}  // namespace cistern::ps
