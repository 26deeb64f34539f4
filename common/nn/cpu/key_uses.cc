// Whether a key is shared cannot be predicted, so each goes behind both lists, and only one of them grows.
#include "common/nn/cpu/key_uses.h"

#include <algorithm>
#include <numeric>

namespace cistern::nn::cpu {
namespace {

constexpr uint32_t kLone = UINT32_MAX;

/// Calls `use(row, id, scale)`.
template <typename Use>
void for_uses(const data::Slot& slot, bool mean, Range rows, const Use& use) {
  const uint32_t* ids = slot.ids.data();
  if (slot.offsets.empty()) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) use(row, ids[row], 1.0F);
    return;
  }
  for (uint32_t row = rows.first; row < rows.end(); ++row) {
    const uint32_t first = slot.offsets[row], end = slot.offsets[row + 1];
    const float scale = mean && end - first > 1 ? 1 / static_cast<float>(end - first) : 1.0F;
    for (uint32_t at = first; at < end; ++at) use(row, ids[at], scale);
  }
}

}  // namespace

void KeyUses::Lists::start(size_t most, bool scaled) {
  rows.resize(most);
  keys.resize(most);
  scales.resize(scaled ? most : 0);
  starts.assign(1, 0);
}

KeyUses::List KeyUses::Lists::in(size_t tile) const {
  const size_t first = starts[tile];
  return {starts[tile + 1] - first, rows.data() + first, keys.data() + first,
          scales.empty() ? nullptr : scales.data() + first};
}

void KeyUses::number_shared_keys() {
  shared_keys_.resize(places_.size());
  uint32_t count = 0;
  for (uint32_t key = 0; key < places_.size(); ++key) {
    const uint32_t is_shared = places_[key] > 1 ? 1 : 0;
    shared_keys_[count] = key;
    places_[key] = count | (is_shared - 1);
    count += is_shared;
  }
  shared_count_ = count;
  while (numbers_.size() < count) numbers_.push_back(numbers_.size());
}

void KeyUses::sort(const data::Slot& slot, uint32_t keys, bool mean, const Tiling& tiles) {
  places_.assign(keys, 0);
  uint32_t* const places = places_.data();
  // Only a shared key's product can be scaled.
  for_uses(slot, mean, {0, tiles[tiles.size() - 1].end()},
           [places](uint32_t, uint32_t id, float scale) { places[id] += scale == 1 ? 1 : 2; });
  number_shared_keys();

  const bool scaled = mean && !slot.offsets.empty();
  lone_.start(slot.ids.size(), false);
  shared_.start(slot.ids.size(), scaled);
  size_t lone = 0, shared = 0;
  for (size_t tile = 0; tile < tiles.size(); ++tile) {
    for_uses(slot, mean, tiles[tile], [&](uint32_t row, uint32_t id, float scale) {
      const uint32_t place = places[id];
      lone_.rows[lone] = shared_.rows[shared] = row;
      lone_.keys[lone] = id;
      shared_.keys[shared] = place;
      if (scaled) shared_.scales[shared] = scale;
      lone += place == kLone ? 1 : 0;
      shared += place == kLone ? 0 : 1;
    });
    lone_.starts.push_back(lone);
    shared_.starts.push_back(shared);
  }
}

void KeyUses::sort_identity(const Tiling& tiles) {
  lone_.start(tiles[tiles.size() - 1].end(), false);
  std::iota(lone_.rows.begin(), lone_.rows.end(), 0);
  lone_.keys = lone_.rows;
  for (size_t tile = 0; tile < tiles.size(); ++tile) lone_.starts.push_back(tiles[tile].end());
  shared_.starts.assign(tiles.size() + 1, 0);
  shared_count_ = 0;
}

}  // namespace cistern::nn::cpu
