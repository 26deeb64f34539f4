#include "common/data/batcher.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/data/signed_log.h"

namespace cistern::data {
namespace {

/// Writes so many rows of `columns` row after row, with 0 for each missing value.
void interleave(std::span<const Rows::Numbers> columns, size_t first_row, size_t count, std::vector<float>& out) {
  const size_t width = columns.size();
  out.resize(count * width);
  // Tiles keep the strided writes within the first cache.
  constexpr size_t kTile = 128;
  for (size_t tile = 0; tile < count; tile += kTile) {
    const size_t end = std::min(tile + kTile, count);
    for (size_t column = 0; column < width; ++column) {
      const float* from = columns[column].data() + first_row;
      float* to = out.data() + column;
      for (size_t row = tile; row < end; ++row) {
        // A mask, since a branch on missing values could not be predicted.
        const uint32_t mask = 0 - static_cast<uint32_t>(!std::isnan(from[row]));
        to[row * width] = std::bit_cast<float>(std::bit_cast<uint32_t>(from[row]) & mask);
      }
    }
  }
}

/// Rows without an id form one group.
void fill_groups(const IdColumn& column, size_t first_row, size_t count, std::vector<Key>& groups) {
  groups.resize(column.rows() == 0 ? 0 : count);
  for (size_t row = 0; row < groups.size(); ++row) {
    const size_t start = column.start_of(first_row + row);
    groups[row] = start < column.start_of(first_row + row + 1) ? column.keys()[start] : hash_bytes("");
  }
}

void shape_slot(const IdColumn& column, size_t first_row, size_t count, Slot& slot) {
  const size_t start = column.start_of(first_row);
  slot.ids.resize(column.start_of(first_row + count) - start);
  slot.offsets.resize(column.is_single(first_row, count) ? 0 : count + 1);
  for (size_t row = 0; row < slot.offsets.size(); ++row) slot.offsets[row] = column.start_of(first_row + row) - start;
}

}  // namespace

Batcher::Batcher(const DataConfig& config) : log_dense_(config.log_dense) {
  for (uint32_t column = 0; column < config.sparse.size(); ++column) {
    const uint32_t table = config.sparse[column].table;
    if (table >= columns_of_table_.size()) columns_of_table_.resize(table + 1);
    columns_of_table_[table].push_back(column);
  }
}

void Batcher::fill(const Rows& rows, size_t first_row, size_t count, Selection selection, Batch& batch) {
  batch.rows = count;
  interleave(rows.labels(), first_row, selection.labels ? count : 0, batch.labels);
  interleave({&rows.weights(), 1}, first_row, selection.labels && !rows.weights().empty() ? count : 0, batch.weights);
  fill_groups(rows.groups(), first_row, selection.groups ? count : 0, batch.groups);
  interleave(rows.dense(), first_row, count, batch.dense);
  if (log_dense_) signed_log(batch.dense);
  batch.slots.resize(rows.sparse().size());
  batch.segments.clear();
  batch.keys.clear();
  for (TableId table = 0; table < columns_of_table_.size(); ++table) fill_table(table, rows, first_row, batch);
}

void Batcher::fill_table(TableId table, const Rows& rows, size_t first_row, Batch& batch) {
  size_t ids = 0;
  for (const uint32_t column : columns_of_table_[table]) {
    shape_slot(rows.sparse()[column], first_row, batch.rows, batch.slots[column]);
    ids += batch.slots[column].ids.size();
  }
  if (ids > KeyNumbers::kMaxKeys) {
    throw BadInput("a batch holds {} ids of one table, and the limit is {}; lower train.batch_size", format_count(ids),
                   format_count(KeyNumbers::kMaxKeys));
  }
  numbers_.start(ids);
  for (const uint32_t column : columns_of_table_[table]) {
    const IdColumn& source = rows.sparse()[column];
    std::vector<uint32_t>& numbers = batch.slots[column].ids;
    numbers_.add({source.keys().data() + source.start_of(first_row), numbers.size()}, numbers.data());
  }
  const auto distinct = numbers_.distinct();
  batch.keys.insert(batch.keys.end(), distinct.begin(), distinct.end());
  batch.segments.push_back({table, static_cast<uint32_t>(distinct.size())});
}

}  // namespace cistern::data
