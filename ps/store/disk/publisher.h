#pragma once

#include <deque>
#include <string>

#include "ps/store/disk/database.h"
#include "ps/store/disk/descriptions.h"

namespace cistern::ps {

/// Turns captures into parts of checkpoints. A file is linked from the working folder or, where that is on another
/// file system, from a recent part; only new files are copied. One thread at a time.
class Publisher {
 public:
  explicit Publisher(const std::shared_ptr<rocksdb::FileSystem>& file_system) : files_(file_system) {}

  /// Adds the capture's files to `part`, and their sizes to `outcome`. Throws Error, leaving no folder.
  void publish(const Capture& capture, Part part, const std::string& folder, CheckpointOutcome& outcome);

 private:
  struct Published {
    std::string folder;
    std::vector<StoredFile> files;
  };

  /// Returns whether the file is new.
  bool place(const Capture& capture, const StoredFile& file, const std::string& folder) const;

  DurableFiles files_;
  std::deque<Published> recent_;  // Newest first. Any may have been removed since.
};

}  // namespace cistern::ps
