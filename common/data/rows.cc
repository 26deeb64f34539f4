#include "common/data/rows.h"

#include <numeric>

#include "common/base/random.h"

namespace cistern::data {

void IdColumn::clear() {
  keys_.clear();
  offsets_.clear();
  rows_ = 0;
}

void IdColumn::write_offsets() {
  offsets_.resize(rows_ + 1);
  std::iota(offsets_.begin(), offsets_.end(), 0);
}

std::span<Key> IdColumn::add_single_rows(size_t count) {
  const size_t start = keys_.size();
  keys_.resize(start + count);
  if (!offsets_.empty()) {
    for (size_t row = 1; row <= count; ++row) offsets_.push_back(start + row);
  }
  rows_ += count;
  return {keys_.data() + start, count};
}

bool IdColumn::is_single(size_t first_row, size_t count) const {
  if (offsets_.empty()) return true;
  for (size_t row = first_row; row < first_row + count; ++row) {
    if (offsets_[row + 1] != offsets_[row] + 1) return false;
  }
  return true;
}

void IdColumn::gather(const IdColumn& source, std::span<const uint32_t> order) {
  rows_ = order.size();
  keys_.resize(source.keys_.size());
  offsets_.resize(source.offsets_.size());
  const Key* from = source.keys_.data();
  Key* to = keys_.data();
  if (offsets_.empty()) {
    for (const uint32_t row : order) *to++ = from[row];
    return;
  }
  uint32_t* offset = offsets_.data();
  *offset = 0;
  for (const uint32_t row : order) {
    for (uint32_t at = source.offsets_[row]; at < source.offsets_[row + 1]; ++at) *to++ = from[at];
    *++offset = to - keys_.data();
  }
}

void Rows::clear() {
  count = 0;
  labels.clear();
  for (std::vector<float>& column : dense) column.clear();
  for (IdColumn& column : sparse) column.clear();
}

size_t Rows::bytes() const {
  size_t total = count * dense.size() * sizeof(float);
  for (const IdColumn& column : sparse) total += column.keys().size() * sizeof(Key);
  return total;
}

void Shuffler::shuffle(Rows& rows, uint64_t seed) {
  order_.resize(rows.count);
  std::iota(order_.begin(), order_.end(), 0);
  Random(seed).shuffle(std::span(order_));
  if (!rows.labels.empty()) reorder(rows.labels);
  for (std::vector<float>& column : rows.dense) reorder(column);
  for (IdColumn& column : rows.sparse) {
    // Copying, not swapping, leaves each column its own capacity and brings it into the cache in order.
    ids_ = column;
    column.gather(ids_, order_);
  }
}

void Shuffler::reorder(std::vector<float>& column) {
  numbers_ = column;
  float* to = column.data();
  for (const uint32_t row : order_) *to++ = numbers_[row];
}

}  // namespace cistern::data
