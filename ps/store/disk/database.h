#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ps/store/disk/durable_files.h"
#include "ps/store/record.h"
#include "ps/store/store.h"

namespace rocksdb {
class Snapshot;
}

namespace cistern::ps {

/// The rows on disk at one moment. Must not outlive its Database.
using View = std::shared_ptr<const rocksdb::Snapshot>;

/// A RocksDB checkpoint that has not been published: links to the sorted files, which go when it does.
struct Capture {
  ~Capture();

  std::string folder;
  std::vector<StoredFile> sorted_files;
  std::map<std::string, std::string> small_files;  ///< By name, with their content.
};

/// A server's RocksDB, in its working folder. It is made by the first write, and removed at the end.
/// Rows arrive only as sorted files. One thread at a time writes; any may read. All calls throw Error.
class Database {
 public:
  Database(const StoreOptions& options, uint64_t cache_bytes);
  ~Database();

  /// Starts as the database of a checkpoint's part, sharing its sorted files where the file system can.
  /// Only before any other write.
  View start_as(const std::string& part_folder, const std::vector<StoredFile>& files);

  /// Adds to the next sorted file. The batch must follow all earlier ones; it need not be sorted.
  void append(RecordBatch& batch);
  /// Removes what the database has of these shards. That file is not affected.
  void erase(std::span<const ShardId> shards);
  /// Makes that file part of the database, after waiting for compaction if that is far behind.
  View commit();
  /// Drops that file.
  void abandon();
  std::shared_ptr<const Capture> capture();

  /// Lets compaction drop what was last seen before `horizons[table * shard_count + shard]`. From any thread.
  void expire(std::vector<uint64_t> horizons);
  /// Lets compaction drop all rows of these tables, which are ascending, and of no others. From any thread.
  void condemn(std::vector<TableId> tables);
  /// Rewrites all files, and so drops those rows. From any thread, also while another writes. `stop_waiting` ends it.
  void compact();

  /// The records of those of `ids`, which are ascending, that exist.
  RecordBatch read(const View& view, std::span<const RowId> ids) const;

  /// Adds to `batch` a shard's next records from `tag` on. Returns the next tag, or 2^32.
  uint64_t scan(const View& view, ShardId shard, uint32_t tag, RecordBatch& batch) const;

  /// From any thread. None waits for RocksDB's lock, which is held over calls to the file system.
  bool waits_for_compaction() const;
  void stop_waiting();
  uint64_t memory_bytes() const;
  uint64_t disk_bytes() const;
  /// Whether newer files outweigh the oldest ones, and no merge is under way.
  bool wants_compacting() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The database in a part of a checkpoint, which this leaves untouched.
class PartReader {
 public:
  explicit PartReader(const std::string& folder);
  ~PartReader();

  /// Visits a shard's records in order, until `visit` returns false. Returns whether it saw them all.
  bool scan(ShardId shard, const std::function<bool(const Record&)>& visit) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cistern::ps
