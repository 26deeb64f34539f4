#include "ps/store/memory/row_set.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "common/base/error.h"

namespace cistern::ps {

static_assert(sizeof(Row) + 3 * sizeof(float) * kMaxRowFloats <= Arena::kSlabBytes);

RowSet::RowSet(Arena& arena, std::span<const ShardId> shards, uint32_t shard_count)
    : arena_(arena), index_of_shard_(shard_count) {
  pool_for(0);
  for (size_t place = 0; place < shards.size(); ++place) index_of_shard_[shards[place]] = place;
  while (indexes_.size() < std::max<size_t>(shards.size(), 1)) indexes_.emplace_back([this] { return new_page(); });
  bytes_ = 0;
}

RowSet::~RowSet() {
  for (std::byte* slab : slabs_) {
    if (slab != nullptr) arena_.give_back(slab);
  }
}

uint32_t RowSet::pool_for(uint32_t floats) {
  const uint32_t units = units_of(floats);
  const size_t found = std::ranges::find(pools_, units, &Pool::units) - pools_.begin();
  if (found == pools_.size()) pools_.push_back({units, kSlabUnits / units, static_cast<uint32_t>(cost_of(floats))});
  return found;
}

uint32_t RowSet::take_slab() {
  if (unused_slab_numbers_.empty()) {
    if (slabs_.size() == kMaxBytes / Arena::kSlabBytes) {
      throw Error("one worker holds at most {} of rows; use more workers", format_bytes(kMaxBytes));
    }
    unused_slab_numbers_.push_back(slabs_.size());
    slabs_.push_back(nullptr);
  }
  const uint32_t number = unused_slab_numbers_.back();
  slabs_[number] = arena_.take();
  unused_slab_numbers_.pop_back();
  return number;
}

void* RowSet::new_page() {
  if (spare_pages_.empty()) {
    const uint32_t number = take_slab();
    spare_pages_ = {slabs_[number], Arena::kSlabBytes};
  }
  void* page = spare_pages_.data();
  spare_pages_ = spare_pages_.subspan(RowIndex::kPageBytes);
  bytes_ += RowIndex::kPageBytes;
  return page;
}

Row* RowSet::insert(const Row& head, uint32_t floats) {
  const RowId& id = head.id;
  const bool wide = floats > 0;
  if (id.table >= pool_of_table_.size()) pool_of_table_.resize(id.table + 1);
  if (wide && pool_of_table_[id.table] == 0) pool_of_table_[id.table] = pool_for(floats);
  Pool& pool = pools_[wide ? pool_of_table_[id.table] : 0];

  if (pool.size == pool.slabs.size() * pool.rows_per_slab) pool.slabs.push_back(take_slab());
  const uint32_t reference = pool.reference(pool.size);
  indexes_[index_of_shard_[id.shard]].insert(id.tag, reference);
  ++pool.size;
  ++size_;
  bytes_ += pool.cost;
  inserted_bytes_ += pool.cost;
  Row* added = new (row(reference)) Row(head);
  added->wide = wide;
  return added;
}

void RowSet::erase(Row* victim) {
  Pool& pool = pools_[victim->wide ? pool_of_table_[victim->id.table] : 0];
  RowIndex::Entry* entry = entry_of(victim->id);
  const uint32_t hole = entry->reference;
  indexes_[index_of_shard_[victim->id.shard]].erase(victim->id.tag, entry);

  const Row* last = row(pool.reference(--pool.size));
  if (last != victim) {
    entry_of(last->id)->reference = hole;
    std::memcpy(static_cast<void*>(victim), last, pool.units * sizeof(Row));
  }
  if (pool.size % pool.rows_per_slab == 0) {
    arena_.give_back(std::exchange(slabs_[pool.slabs.back()], nullptr));
    unused_slab_numbers_.push_back(pool.slabs.back());
    pool.slabs.pop_back();
  }
  --size_;
  ++erasures_;
  bytes_ -= pool.cost;
}

Row* RowSet::resize(Row* old, uint32_t floats) {
  const Row head = *old;
  erase(old);
  return insert(head, floats);
}

Row* RowSet::nth(size_t number) const {
  const Pool* pool = pools_.data();
  for (; number >= pool->size; ++pool) number -= pool->size;
  return row(pool->reference(number));
}

}  // namespace cistern::ps
