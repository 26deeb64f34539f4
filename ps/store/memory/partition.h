#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ps/store/memory/evictor.h"
#include "ps/store/memory/row_set.h"
#include "ps/store/memory/timeline.h"
#include "ps/store/store.h"

namespace cistern::ps {

/// The rows of the shards that one worker owns. Each call passes over the keys of other shards.
/// For `read` and `apply`, memory must have the answer: `reserve` has found nothing missing, or it has been installed.
class alignas(64) Partition {
 public:
  Partition(Timeline& timeline, size_t number);

  void add_shard(ShardId shard);
  void drop_shard(ShardId shard);
  size_t shard_count() const { return shards_.size(); }

  void read(const KeyList& keys, float* values);
  /// Returns the number of sparse keys that have no row.
  uint64_t read(const Pin& pin, const KeyList& keys, float* values);
  /// `chosen` has a flag for each shard.
  void apply(const Update& update, std::span<const uint8_t> chosen);

  /// Holds a place for each key that only the disk can answer, now or at `pin`, and adds it to `missing`.
  /// Returns whether any key waits for the disk, also from an earlier call.
  bool reserve(const KeyList& keys, Pin* pin, std::vector<RowId>& missing);
  /// Fills a place with what the disk has: `record`, or nothing.
  void install(const RowId& id, const Record* record, Pin* pin);
  /// Frees a place that the disk could not fill.
  void cancel(const RowId& id, Pin* pin);

  /// Adds a row from a checkpoint or another store.
  void restore(const Record& record);

  enum class Rows { kUnwritten, kAll };
  /// Adds to `batch` the rows of `pin` from `place` (shard << 32 | tag) to the end of that page of the index, or as far
  /// as a batch holds. Returns the next place, and takes the rows looked at off `effort`. For kAll, memory must have
  /// them all.
  uint64_t gather(const Pin& pin, Rows which, uint64_t place, RecordBatch& batch, int64_t& effort);

  uint64_t evict(uint64_t target_bytes, Evictor::Urgency urgency) {
    return evictor_.evict(rows_, target_bytes, timeline_.disk_epoch, urgency);
  }
  RowSet& rows() { return rows_; }

 private:
  struct Probe {
    RowId id;
    uint64_t offset : 40;  ///< Of its floats in the request.
    uint64_t plan : 24;
  };

  /// One update of a table, on those shards that have come equally far.
  struct Plan {
    Coefficients coefficients;
    Kernel kernel;
    uint64_t step;
    uint64_t count;
    uint64_t horizon_before;
    uint64_t horizon_after;
  };
  static constexpr uint32_t kNoPlan = UINT32_MAX;

  void add_probes(TableId table, std::span<const Key> keys, uint64_t offset, const uint32_t* plan_of_shard);
  void probe_all(const KeyList& keys);
  void guess_rows(std::span<const Probe> probes, const Row** guesses) const;
  template <typename Visit>
  void visit_probes(bool with_state, std::span<const RowSet* const> copies, Visit visit);

  void plan(TableId table, const Update& update, std::span<const uint8_t> chosen, bool counts_step);
  Row* admit(Row* row, const Plan& plan);
  void preserve(const Row& row);
  const Row* version_at(const Pin& pin, const RowId& id, const Row* current) const;
  RowSet& copies_of(Pin& pin);
  std::vector<const RowSet*> copies_at(const Pin* pin) const;
  RowSet* holder(Pin* pin) { return pin == nullptr ? &rows_ : pin->copies[number_].get(); }
  bool has_expired(const Row& row, const Census& census) const;

  Timeline& timeline_;
  const size_t number_;
  std::vector<ShardId> shards_;
  std::vector<uint32_t> owned_;  // By shard: 0 or kNoPlan.
  RowSet rows_;
  Evictor evictor_;

  // Reused by each call.
  std::vector<Probe> probes_;
  size_t probe_count_ = 0;
  std::vector<Plan> plans_;
  std::vector<uint32_t> plan_of_shard_;
  std::vector<bool> stepped_;
};

/// The pace of a table's update that follows `steps_before` steps, before damping and apart from its count.
Pace pace_of(const Update& update, TableId table, const TableSpec& spec, uint64_t steps_before);

}  // namespace cistern::ps
