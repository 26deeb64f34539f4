#pragma once

#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "ps/store/memory/arena.h"
#include "ps/store/memory/row.h"
#include "ps/store/memory/row_index.h"

namespace cistern::ps {

/// Rows of any tables, packed without gaps into slabs by their size, and their indexes. Holds at most kMaxBytes.
/// Only `erase` moves a row: it fills the hole with the last row of that size.
class RowSet {
 public:
  static constexpr uint64_t kMaxBytes = 128 * kGiB;

  enum class Indexes { kOneForAll, kByShard };

  RowSet(Arena& arena, Arena& index_arena, uint32_t shard_count, Indexes indexes);
  ~RowSet();
  RowSet(const RowSet&) = delete;
  RowSet& operator=(const RowSet&) = delete;

  /// With indexes by shard, rows must belong to a shard that has been added.
  void add_shard(ShardId shard);
  /// Its rows can no longer be found, but take room until `sweep` has erased them.
  void drop_shard(ShardId shard);
  /// Has `sweep` erase its rows. None may be added until all are gone.
  void drop_table(TableId table);
  bool has_rows_of(TableId table) const { return table < tables_.size() && tables_[table].rows > 0; }
  /// Erases some thousands of dropped rows. Returns whether there was anything to do.
  bool sweep();
  /// Gives the arena back what the indexes no longer need.
  void shrink() { pages_.shrink(); }

  const RowIndex& index(ShardId shard) const { return *index_of_shard_[shard]; }
  /// Null for 0.
  Row* row(uint32_t reference) const {
    return reinterpret_cast<Row*>(slabs_[reference / kSlabUnits]) + reference % kSlabUnits;
  }

  Row* find(const RowId& id) const {
    const RowIndex::Entry* entry = entry_of(id);
    return entry == nullptr ? nullptr : row(entry->reference);
  }
  /// Most likely the row of `id`, if it has one. Reads no row.
  Row* guess(const RowId& id) const { return guess(id, index(id.shard).home(id.tag)); }
  Row* guess(const RowId& id, const RowIndex::Entry* home) const { return row(index(id.shard).first(id.tag, home)); }
  /// Also for a row of a dropped shard.
  void prefetch_entry(const RowId& id) const {
    if (const RowIndex* index = index_of_shard_[id.shard]) __builtin_prefetch(index->home(id.tag));
  }
  RowIndex::Entry* entry_of(const RowId& id) const {
    return index(id.shard).find(id.tag, [&](uint32_t reference) { return row(reference)->id == id; });
  }

  /// Adds a row that is not there, with the head given and room for `floats`: 0, or the same for a whole table.
  Row* insert(const Row& head, uint32_t floats);
  void erase(Row* victim);
  /// Gives a row room for `floats`, and loses those that it had and its mark.
  Row* resize(Row* old, uint32_t floats);

  size_t size() const { return size_; }
  /// Any row, by a number below `size`.
  Row* nth(size_t number) const;
  uint64_t erasures() const { return erasures_; }

  /// Rows and indexes, without the first page of each index and the unused end of the last slabs.
  uint64_t bytes() const {
    return row_bytes_ + (pages_.in_use() - indexes_.size() - dropped_.size()) * PagePool::kPageBytes;
  }
  /// The bytes of all rows ever inserted.
  uint64_t inserted_bytes() const { return inserted_bytes_; }
  /// What a row adds to `bytes`, apart from the index.
  static uint64_t cost_of(uint32_t floats) { return Arena::kSlabBytes / (kSlabUnits / units_of(floats)); }

 private:
  static constexpr uint32_t kSlabUnits = Arena::kSlabBytes / sizeof(Row);

  /// The rows of one size.
  struct Pool {
    uint32_t units;
    uint32_t rows_per_slab;
    uint32_t cost;
    uint32_t size = 0;
    std::vector<uint32_t> slabs;
    uint32_t unswept = 0;  ///< No row from this number on is of a dropped table; `erase` moves rows only down.

    uint32_t reference(uint32_t number) const {
      return slabs[number / rows_per_slab] * kSlabUnits + number % rows_per_slab * units;
    }
  };

  /// All zero while the table has no row.
  struct TableRows {
    uint64_t rows = 0;
    uint32_t pool = 0;  ///< Of those that are wide.
    bool dropped = false;
  };

  struct ShardIndex {
    ShardIndex(ShardId id, PagePool& pages) : shard(id), index(pages) {}
    ShardId shard;
    RowIndex index;
    uint64_t swept = 0;  ///< Once dropped: it has no tag below this.
  };

  static uint32_t units_of(uint32_t floats) { return 1 + divide_up(floats * sizeof(float), sizeof(Row)); }
  uint32_t pool_for(uint32_t floats);
  uint32_t take_slab();
  void sweep_tables();
  std::pair<RowIndex*, RowIndex::Entry*> locate(const Row* wanted);

  Arena& arena_;
  std::vector<std::byte*> slabs_{nullptr};  // So that no reference is 0.
  std::vector<uint32_t> unused_slab_numbers_;
  std::vector<Pool> pools_;  // The first is for rows that are not wide.
  std::vector<TableRows> tables_;
  size_t dropped_tables_ = 0;  // Those that still have rows.
  PagePool pages_;
  std::list<ShardIndex> indexes_;
  std::list<ShardIndex> dropped_;
  std::vector<RowIndex*> index_of_shard_;
  size_t size_ = 0;
  uint64_t erasures_ = 0;
  uint64_t row_bytes_ = 0;
  uint64_t inserted_bytes_ = 0;
};

}  // namespace cistern::ps
