#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "common/base/hash.h"

namespace cistern {

/// SplitMix64. Unlike the standard distributions, it gives the same values in every build.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() { return mix64(state_ += kGoldenGamma); }

  /// In [0, bound).
  uint64_t below(uint64_t bound) { return static_cast<uint64_t>((static_cast<__uint128_t>(next()) * bound) >> 64); }

  /// In [0, 1).
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  template <typename T>
  void shuffle(std::span<T> items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  uint64_t state_;
};

}  // namespace cistern
