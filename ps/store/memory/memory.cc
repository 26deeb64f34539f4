#include "ps/store/memory/memory.h"

#include <algorithm>
#include <atomic>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include "common/base/error.h"

namespace cistern::ps {
namespace {

// The moments of unused weights decay into denormal numbers, on which some processors are a hundred times slower.
class FlushDenormals {
#if defined(__x86_64__)
 public:
  FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

std::vector<ShardId> checked_shards(const StoreOptions& options) {
  if (options.shard_count == 0 || options.shard_count > kMaxShards) {
    throw BadInput("the number of shards must be 1 to {}, not {}", kMaxShards, options.shard_count);
  }
  std::vector<ShardId> shards = options.shards;
  std::ranges::sort(shards);
  shards.erase(std::unique(shards.begin(), shards.end()), shards.end());
  if (!shards.empty() && shards.back() >= options.shard_count) {
    throw BadInput("there is no shard {} among {}", shards.back(), options.shard_count);
  }
  return shards;
}

}  // namespace

Memory::Memory(const StoreOptions& options)
    : Timeline(options.shard_count),
      shards_(checked_shards(options)),
      owner_(shard_count, kNobody),
      workers_(std::max<size_t>(std::min<size_t>(options.workers, shard_count), 1)) {
  clear();
}

void Memory::clear() {
  partitions_.clear();
  for (size_t number = 0; number < workers_.size(); ++number)
    partitions_.push_back(std::make_unique<Partition>(*this, number));
  // In runs, so that two workers seldom write to one cache line of the census.
  for (size_t place = 0; place < shards_.size(); ++place)
    assign(shards_[place], place * workers_.size() / shards_.size());
}

void Memory::assign(ShardId shard, size_t partition) {
  owner_[shard] = partition;
  partitions_[partition]->add_shard(shard);
}

void Memory::reset(ShardId shard) {
  reset_epochs[shard] = epoch;
  for (TableId table = 0; table < tables.size(); ++table) census.at(table, shard) = {};
}

void Memory::add_shard(ShardId shard) {
  if (shard >= shard_count) throw Error("there is no shard {} among {}", shard, shard_count);
  if (holds(shard)) throw Error("this server holds shard {} already", shard);
  const auto idlest = std::ranges::min_element(partitions_, {}, [](const auto& each) { return each->shard_count(); });
  assign(shard, idlest - partitions_.begin());
  shards_.insert(std::ranges::lower_bound(shards_, shard), shard);
  reset(shard);
}

void Memory::drop_shard(ShardId shard) {
  partition_of(shard).drop_shard(shard);
  may_need_sweeping_ = true;
  owner_[shard] = kNobody;
  std::erase(shards_, shard);
  reset(shard);
}

std::vector<RowSet*> Memory::row_sets() {
  std::vector<RowSet*> sets;
  sets.reserve(partitions_.size() * (1 + pins.size()));
  for (const auto& partition : partitions_) sets.push_back(&partition->rows());
  for (const Pin& pin : pins) {
    for (const auto& copies : pin.copies) {
      if (copies) sets.push_back(copies.get());
    }
  }
  return sets;
}

bool Memory::sweep() {
  if (may_need_sweeping_) may_need_sweeping_ = std::ranges::any_of(row_sets(), &RowSet::sweep);
  return may_need_sweeping_;
}

bool Memory::release_idle() {
  if (arena.release_idle() || index_arena.release_idle()) return true;
  for (const auto& partition : partitions_) partition->rows().shrink();
  return index_arena.release_idle();
}

void Memory::put_table(TableId table, const TableSpec& spec, uint64_t seed) {
  if (table < tables.size()) {
    tables[table] = Table(spec, seed);
  } else {
    tables.emplace_back(spec, seed);
    census.add_table();
    for (Pin& pin : pins) pin.census.add_table();
  }
  tables[table].first_epoch = epoch;
}

void Memory::drop_table(TableId table) {
  tables[table].spec.name.clear();
  for (ShardId shard = 0; shard < shard_count; ++shard) {
    census.at(table, shard) = {};
    for (Pin& pin : pins) pin.census.at(table, shard) = {};
  }
  for (RowSet* set : row_sets()) set->drop_table(table);
  may_need_sweeping_ = true;
}

bool Memory::has_rows_of(TableId table) {
  return std::ranges::any_of(row_sets(), [table](const RowSet* set) { return set->has_rows_of(table); });
}

// Waking the workers costs more than a small request does.
void Memory::on_each_partition(size_t keys, size_t floats, const std::function<void(size_t)>& work) {
  if (keys >= 2048 || floats >= 64 * 1024) return workers_.on_each_worker(work);
  for (size_t number = 0; number < partitions_.size(); ++number) work(number);
}

void Memory::read(const KeyList& keys, std::span<float> values) {
  on_each_partition(keys.keys.size(), values.size(),
                    [&](size_t number) { partitions_[number]->read(keys, values.data()); });
}

uint64_t Memory::read(const Pin& pin, const KeyList& keys, std::span<float> values) {
  std::atomic<uint64_t> unknown = 0;
  on_each_partition(keys.keys.size(), values.size(),
                    [&](size_t number) { unknown += partitions_[number]->read(pin, keys, values.data()); });
  return unknown;
}

void Memory::apply(const Update& update, std::span<const ShardId> shards) {
  std::vector<uint8_t> chosen(shard_count);
  for (const ShardId shard : shards) chosen.at(shard) = 1;
  note_change();
  on_each_partition(update.keys.keys.size(), update.gradients.size(), [&](size_t number) {
    [[maybe_unused]] const FlushDenormals flush;
    partitions_[number]->apply(update, chosen);
  });
}

bool Memory::reserve(const KeyList& keys, Pin* pin, std::vector<RowId>& missing) {
  if (pin == nullptr ? complete : has_all(*pin)) return false;
  std::vector<std::vector<RowId>> lists(partitions_.size());
  std::atomic<bool> waits = false;
  on_each_partition(keys.keys.size(), 0, [&](size_t number) {
    if (partitions_[number]->reserve(keys, pin, lists[number])) waits = true;
    sort_ids(lists[number]);
  });
  for (const auto& list : lists) {
    const auto added = missing.insert(missing.end(), list.begin(), list.end());
    std::inplace_merge(missing.begin(), added, missing.end());
  }
  return waits;
}

Pin& Memory::add_pin(Pin::Keeps keeps) {
  Pin& pin = pins.emplace_back(Pin{epoch++, keeps, census});
  pin.copies.resize(partitions_.size());
  return pin;
}

void Memory::remove_pin(const Pin& pin) {
  pins.remove_if([ended = pin.epoch](const Pin& other) { return other.epoch == ended; });
}

bool Memory::gather(Pin& pin, RecordBatch& batch, int64_t& effort) {
  for (;;) {
    const auto shard = std::ranges::lower_bound(shards_, pin.gathered >> 32);
    if (shard == shards_.end()) return true;
    if (effort <= 0 || batch.bytes() >= RecordBatch::kFullBytes) return false;
    const uint64_t place = std::max(pin.gathered, uint64_t{*shard} << 32);
    pin.gathered = partition_of(*shard).gather(pin, Partition::Rows::kUnwritten, place, batch, effort);
  }
}

uint64_t Memory::gather_shard(const Pin& pin, ShardId shard, uint32_t tag, RecordBatch& batch) {
  const uint64_t start = uint64_t{shard} << 32;
  uint64_t next = tag;
  for (int64_t effort = kEffortPerTurn;
       next < RowIndex::kTagEnd && effort > 0 && batch.bytes() < RecordBatch::kFullBytes;) {
    next = partition_of(shard).gather(pin, Partition::Rows::kAll, start + next, batch, effort) - start;
  }
  return next;
}

uint64_t Memory::evict(uint64_t target_bytes, Evictor::Urgency urgency) {
  const uint64_t bytes = row_bytes();
  if (bytes <= target_bytes) return 0;
  const double share = static_cast<double>(target_bytes) / static_cast<double>(bytes);
  std::atomic<uint64_t> evicted = 0;
  on_each_partition(0, (bytes - target_bytes) / sizeof(float), [&](size_t number) {
    Partition& partition = *partitions_[number];
    evicted += partition.evict(share * static_cast<double>(partition.rows().bytes()), urgency);
  });
  if (evicted > 0) complete = false;
  return evicted;
}

uint64_t Memory::row_bytes() const {
  uint64_t sum = 0;
  for (const auto& partition : partitions_) sum += partition->rows().bytes();
  return sum;
}

uint64_t Memory::inserted_bytes() const {
  uint64_t sum = 0;
  for (const auto& partition : partitions_) sum += partition->rows().inserted_bytes();
  return sum;
}

uint64_t Memory::copy_bytes() const {
  uint64_t sum = 0;
  for (const Pin& pin : pins) sum += pin.bytes();
  return sum;
}

}  // namespace cistern::ps
