#include "common/base/key_numbers.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/base/hash.h"

namespace cistern {

void KeyNumbers::start(size_t count) {
  base_ += std::exchange(count_, 0);
  if (base_ > UINT32_MAX - kMaxKeys) {
    std::ranges::fill(index_, 0);
    base_ = 1;
  }
  index_bits_ = std::bit_width(4 * count | 1);
  index_.resize(std::max(index_.size(), size_t{1} << index_bits_));
  distinct_.resize(std::max(distinct_.size(), count));
}

// Whether a key is new cannot be predicted, so nothing branches on it: the key is written behind the distinct ones,
// and a free entry reads as that number. Only a collision, which a sparse index makes rare, takes the loop.
void KeyNumbers::add(std::span<const uint64_t> keys, uint32_t* numbers) {
  constexpr size_t kLookAhead = 16;
  constexpr int kBitsThatStayCached = 16;
  uint32_t* const index = index_.data();
  uint64_t* const distinct = distinct_.data();
  const uint32_t base = base_;
  const int shift = 64 - index_bits_;
  const size_t mask = (size_t{1} << index_bits_) - 1;
  const size_t prefetched = index_bits_ > kBitsThatStayCached ? keys.size() : 0;
  uint32_t count = count_;
  for (size_t place = 0; place < keys.size(); ++place) {
    if (place + kLookAhead < prefetched) __builtin_prefetch(&index[mix64(keys[place + kLookAhead]) >> shift]);
    const uint64_t key = keys[place];
    distinct[count] = key;
    size_t entry = mix64(key) >> shift;
    uint32_t number = std::min(index[entry] - base, count);
    while (distinct[number] != key) {
      entry = (entry + 1) & mask;
      number = std::min(index[entry] - base, count);
    }
    index[entry] = base + number;
    count += number == count ? 1 : 0;
    numbers[place] = number;
  }
  count_ = count;
}

}  // namespace cistern
