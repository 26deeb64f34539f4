#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/job/table_spec.h"
#include "ps/store/ledger.h"
#include "ps/store/tuning.h"

namespace rocksdb {
class FileSystem;
}

namespace cistern::ps {

using SnapshotId = uint64_t;
using Ticket = uint64_t;

struct StoreOptions {
  uint32_t shard_count = 64;
  std::vector<ShardId> shards;  ///< Those that this store holds at first; there may be none.
  uint64_t seed = 1;
  size_t workers = 1;  ///< Each shard is owned by one. No result depends on their number.
  uint64_t memory_budget = 4 * kGiB;
  std::string data_dir;    ///< A working folder of its own, on a local disk. Untouched until something is written.
  bool direct_io = false;  ///< Keeps the working folder's rows out of the page cache.
  /// Called from any thread, also within a call to the store, when work that `poll` can collect has finished.
  std::function<void()> wake;
  std::shared_ptr<rocksdb::FileSystem> file_system;  ///< Takes every write. Null: the real one.
};

/// Keys of several tables. With them go `dim` floats for each key, in the same order.
struct KeyList {
  std::span<const Segment> segments;
  std::span<const Key> keys;
};

struct Update {
  KeyList keys;  ///< Distinct within a table. Each table listed counts a step, also with no key.
  std::span<const float> gradients;
  uint32_t steps = 1;          ///< The batches that it stands for: the schedule moves by so many, Adam's count by one.
  uint64_t staleness = 0;      ///< Damps dense tables; 0 leaves the optimizer exactly as it is defined.
  std::optional<double> rate;  ///< Replaces the scheduled learning rate.
  std::span<const Tuning> tunings;
  double rate_scale = 1;  ///< Multiplies the learning rate, wherever that comes from.
  bool starts = false;    ///< `gradients` are start values, for tables that have had no update. It counts no step.
};

struct TableStats {
  uint64_t rows = 0;
  double rate = 0;  ///< The learning rate last applied, before damping.
};

struct StoreStats {
  std::vector<TableStats> tables;  ///< By TableId.
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;              ///< The files of the working folder.
  uint64_t keys_read = 0;               ///< Keys whose current weights were read.
  uint64_t keys_missed = 0;             ///< Keys that had to be looked for on disk, new ones included.
  uint64_t keys_missed_by_updates = 0;  ///< Those of them that were wanted for an update, not for a read.
  uint64_t rows_evicted = 0;
  uint64_t rows_written = 0;  ///< To the working folder.
  uint64_t pins_spilled = 0;  ///< Snapshots whose copies outgrew their share of memory.

  /// The share of the keys read that did not need the disk. An announced key may miss before it is read.
  double hit_rate() const {
    const uint64_t missed = keys_missed - keys_missed_by_updates;
    return missed < keys_read ? 1 - double(missed) / double(keys_read) : missed == 0;
  }
};

struct CheckpointOutcome {
  SnapshotId snapshot = 0;
  std::string error;  ///< "" if the part is whole and synced.
  uint64_t bytes = 0;
  uint64_t new_bytes = 0;  ///< Those in files that this store's last checkpoints do not have.
};

/// A piece of a shard on its way to another store.
struct ShardChunk {
  std::string bytes;  ///< About 1 MiB at most.
  std::string next;   ///< The cursor of the next piece; "" after the last.
};

/// A server's shards: tables, optimizer state, ledgers and snapshots. Knows no network.
/// One thread calls it. A call returns when the shards' workers are done, so calls take effect in order.
/// `read` and `apply` wait for the disk if they must, and throw Error, having changed nothing, if it fails.
/// A caller that must not wait asks `fetch` and `pressure` first.
class Store {
 public:
  explicit Store(StoreOptions options);
  ~Store();

  /// Adds a table under the next TableId. Throws BadInput.
  void declare(const TableSpec& spec);
  /// The same under that TableId, or under one whose table has been dropped and cleared away. `spec` may be that of a
  /// dropped table. Throws Error for any other number.
  void declare(TableId table, const TableSpec& spec);
  /// Forgets a table at once, also at every pin: calls pass over its keys, and read nothing for them. Its memory and
  /// disk space come back over later calls of `poll`.
  void drop(TableId table);
  /// The dropped tables that have not yet been cleared away, ascending. Rows on disk wait for the pins that may hold
  /// them, and, if they are a small share of a large disk, for more to be dropped.
  std::vector<TableId> clearing() const;
  const std::vector<TableSpec>& tables() const;

  /// Loads this store's shards from a checkpoint that any number of servers wrote. Call it after declaring the
  /// tables, which are matched by name, and before any update. Without `progress`, ledgers, step counts and optimizer
  /// state start afresh. Throws Error, naming the file or table, if anything is damaged, missing or of another shape.
  void restore(const std::string& checkpoint_folder, bool progress);

  /// Pinned and checkpointed with the shard's rows. The caller keeps it in step with `apply`.
  Ledger& ledger(ShardId shard);

  /// The number of floats that go with `keys`. Throws BadInput unless the tables exist, the counts add up, every key
  /// belongs to a shard held here and every dense block exists. `read` and `apply` take only keys that have passed.
  size_t check(const KeyList& keys) const;

  /// Current weights; a key never pushed reads as its initial value. Changes no row.
  void read(const KeyList& keys, std::span<float> values);

  /// Weights at a pin. A sparse key that was never pushed reads as zeros; returns how many those were.
  uint64_t read(SnapshotId snapshot, const KeyList& keys, std::span<float> values);

  /// Runs the optimizers on the keys that belong to `shards`, creating rows as needed. Gradients must be finite.
  void apply(const Update& update, std::span<const ShardId> shards);

  /// Starts loading those of `keys` that are on disk, as they are now or at a pin.
  Ticket fetch(const KeyList& keys, std::optional<SnapshotId> snapshot = {});
  /// The same for the keys of an update, which do not count in the hit rate.
  Ticket fetch_for_update(const KeyList& keys);
  /// Whether a `fetch` of `keys` would keep to the budget. If not, the disk is at work: ask again after the next
  /// `poll`.
  bool has_room(const KeyList& keys) const;
  /// Whether that load and all earlier ones have ended. If not, ask again after the next `poll`.
  bool ready(Ticket ticket) const;
  /// A `fetch` for keys that will be needed soon, dropped while the disk is behind or if memory could not keep them.
  void announce(const KeyList& keys);
  /// Why `apply` would wait for the disk now, or "". If it would, ask again after the next `poll`.
  std::string pressure();

  /// Freezes a view of every shard, in a time that does not depend on the number of rows. At most 3 are held.
  void pin(SnapshotId snapshot);
  /// Not while its checkpoint is being written.
  void release(SnapshotId snapshot);

  /// Starts writing a pinned snapshot, in the background, as one part of a checkpoint: the new folder `part_folder`.
  /// One is written at a time, in the order of their pins. It shares unchanged files with the last ones.
  void start_checkpoint(SnapshotId snapshot, const std::string& part_folder);
  /// The same for some of the shards. It may fail if one of them is dropped before it ends.
  void start_checkpoint(SnapshotId snapshot, const std::string& part_folder, std::span<const ShardId> shards);

  /// Starts to hold a shard, with no rows and a blank ledger. Earlier pins do not have it.
  void add_shard(ShardId shard);
  /// Forgets a shard at once, also at every pin. Its memory and disk space come back over later calls.
  void drop_shard(ShardId shard);

  /// The piece of a pinned shard at `cursor`, which is "" for the first. With rows on disk it may return nothing:
  /// then ask again after the next `poll`. Throws Error if the disk fails.
  std::optional<ShardChunk> export_shard(SnapshotId snapshot, ShardId shard, const std::string& cursor);
  /// Takes a shard's pieces in order, after `add_shard` and before any update to it. The source's tables must be the
  /// first of ours, but for those that either has dropped. Waits as `apply` does. Throws Error, having changed nothing,
  /// for a piece that does not fit.
  void import_shard(ShardId shard, std::string_view bytes);

  /// Advances background work by a bounded amount. Call it after each `wake`. Returns a checkpoint's outcome once.
  std::optional<CheckpointOutcome> poll();

  StoreStats stats() const;
  /// Counts the rows of these shards only.
  StoreStats stats(std::span<const ShardId> shards) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether every value is neither NaN nor infinite.
bool all_finite(std::span<const float> values);

}  // namespace cistern::ps
