#pragma once

#include <cstdint>
#include <vector>

#include "common/data/batch.h"
#include "common/nn/cpu/workers.h"

namespace cistern::nn::cpu {

/// Where a sparse column's keys are used in a batch: those that one row takes as they are, and the shared ones.
/// Sorting again reuses the memory.
class KeyUses {
 public:
  /// Uses in the order of their rows. Within a tile they are `count` from each pointer.
  struct List {
    size_t count = 0;
    const uint32_t* rows = nullptr;
    const uint32_t* keys = nullptr;
    const float* scales = nullptr;  ///< Null if all are 1.
  };

  /// The slot's ids are below `keys`.
  void sort(const data::Slot& slot, uint32_t keys, bool mean, const Tiling& tiles);
  /// Row n uses key n, and no other.
  void sort_identity(const Tiling& tiles);

  List lone(size_t tile) const { return lone_.in(tile); }
  /// Its `keys` are places in `shared_keys`.
  List shared(size_t tile) const { return shared_.in(tile); }
  /// Its `rows` are 0, 1, 2 and so on.
  List shared_keys() const { return {shared_count_, numbers_.data(), shared_keys_.data()}; }

 private:
  struct Lists {
    void start(size_t most, bool scaled);
    List in(size_t tile) const;

    std::vector<uint32_t> rows, keys;
    std::vector<float> scales;
    std::vector<size_t> starts;  ///< For each tile, and one more.
  };

  void number_shared_keys();

  Lists lone_, shared_;
  std::vector<uint32_t> places_;  ///< By key: first its uses, then its place among the shared ones.
  std::vector<uint32_t> shared_keys_, numbers_;
  size_t shared_count_ = 0;
};

}  // namespace cistern::nn::cpu
