#include "ps/store/memory/row_set.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "common/base/error.h"

namespace cistern::ps {

static_assert(sizeof(Row) + 3 * sizeof(float) * kMaxRowFloats <= Arena::kSlabBytes);

RowSet::RowSet(Arena& arena, Arena& index_arena, uint32_t shard_count, Indexes indexes)
    : arena_(arena), pages_(index_arena), index_of_shard_(shard_count) {
  pool_for(0);
  if (indexes == Indexes::kOneForAll) std::ranges::fill(index_of_shard_, &indexes_.emplace_back(0, pages_).index);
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

void RowSet::add_shard(ShardId shard) { index_of_shard_[shard] = &indexes_.emplace_back(shard, pages_).index; }

void RowSet::drop_shard(ShardId shard) {
  dropped_.splice(dropped_.end(), indexes_, std::ranges::find(indexes_, shard, &ShardIndex::shard));
  index_of_shard_[shard] = nullptr;
}

void RowSet::drop_table(TableId table) {
  if (!has_rows_of(table) || std::exchange(tables_[table].dropped, true)) return;
  ++dropped_tables_;
  for (Pool* pool : {pools_.data(), &pools_[tables_[table].pool]}) pool->unswept = pool->size;
}

void RowSet::sweep_tables() {
  size_t visits_left = 8192;
  for (Pool& pool : pools_) {
    for (pool.unswept = std::min(pool.unswept, pool.size); pool.unswept > 0; --visits_left) {
      if (visits_left == 0 || dropped_tables_ == 0) return;
      Row* candidate = row(pool.reference(--pool.unswept));
      if (tables_[candidate->id.table].dropped) erase(candidate);
    }
  }
}

bool RowSet::sweep() {
  constexpr int kPassesPerCall = 8;
  if (dropped_.empty() && dropped_tables_ == 0) return false;
  sweep_tables();
  for (int pass = 0; pass < kPassesPerCall && !dropped_.empty(); ++pass) {
    ShardIndex& dropped = dropped_.front();
    const size_t before = size_;
    // Erasing moves entries and merges pages, so a page is done only when a pass finds nothing.
    for (size_t place = 0; place < RowIndex::kPageEntries; ++place) {
      if (const uint32_t reference = dropped.index.page(dropped.swept)[place].reference) erase(row(reference));
    }
    if (size_ == before) dropped.swept = dropped.index.page_end(dropped.swept);
    if (dropped.swept == RowIndex::kTagEnd) dropped_.pop_front();
  }
  return true;
}

std::pair<RowIndex*, RowIndex::Entry*> RowSet::locate(const Row* wanted) {
  RowIndex* index = index_of_shard_[wanted->id.shard];
  for (auto dropped = dropped_.begin();; ++dropped) {
    if (index != nullptr) {
      RowIndex::Entry* entry =
          index->find(wanted->id.tag, [&](uint32_t reference) { return row(reference) == wanted; });
      if (entry != nullptr) return {index, entry};
    }
    index = dropped->shard == wanted->id.shard ? &dropped->index : nullptr;
  }
}

Row* RowSet::insert(const Row& head, uint32_t floats) {
  const RowId& id = head.id;
  const bool wide = floats > 0;
  if (id.table >= tables_.size()) tables_.resize(id.table + 1);
  TableRows& table = tables_[id.table];
  if (wide && table.pool == 0) table.pool = pool_for(floats);
  Pool& pool = pools_[wide ? table.pool : 0];

  if (pool.size == pool.slabs.size() * pool.rows_per_slab) pool.slabs.push_back(take_slab());
  const uint32_t reference = pool.reference(pool.size);
  index_of_shard_[id.shard]->insert(id.tag, reference);
  ++pool.size;
  ++table.rows;
  ++size_;
  row_bytes_ += pool.cost;
  inserted_bytes_ += pool.cost;
  Row* added = new (row(reference)) Row(head);
  added->wide = wide;
  return added;
}

void RowSet::erase(Row* victim) {
  TableRows& table = tables_[victim->id.table];
  Pool& pool = pools_[victim->wide ? table.pool : 0];
  if (--table.rows == 0 && std::exchange(table, {}).dropped) --dropped_tables_;
  const auto [index, entry] = locate(victim);
  const uint32_t hole = entry->reference;
  index->erase(victim->id.tag, entry);

  constexpr uint32_t kMovesAhead = 4;  // Rows are seldom erased alone.
  if (pool.size > kMovesAhead) prefetch_entry(row(pool.reference(pool.size - kMovesAhead))->id);
  const Row* last = row(pool.reference(--pool.size));
  if (last != victim) {
    locate(last).second->reference = hole;
    std::memcpy(static_cast<void*>(victim), last, pool.units * sizeof(Row));
  }
  if (pool.size % pool.rows_per_slab == 0) {
    arena_.give_back(std::exchange(slabs_[pool.slabs.back()], nullptr));
    unused_slab_numbers_.push_back(pool.slabs.back());
    pool.slabs.pop_back();
  }
  --size_;
  ++erasures_;
  row_bytes_ -= pool.cost;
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
