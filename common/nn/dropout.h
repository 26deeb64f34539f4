#pragma once

#include <cstdint>

#include "common/base/hash.h"

/// Which elements dropout keeps: a function of (seed, layer, row, column) alone, the same on every back end.
/// All of it is constexpr, so that device code can call it.
namespace cistern::nn {

struct Dropout {
  uint64_t layer = 0;      ///< Tells a model's dropout layers apart.
  uint32_t threshold = 0;  ///< The rate, times 2^32. 0: no dropout.
  float scale = 1;         ///< For the elements that are kept.

  bool operator==(const Dropout&) const = default;
};

/// `rate` is in [0, 1).
constexpr Dropout make_dropout(uint64_t layer, double rate) {
  return {layer, static_cast<uint32_t>(rate * 4294967296.0), static_cast<float>(1 / (1 - rate))};
}

constexpr uint32_t dropout_row_key(uint64_t seed, uint64_t layer, uint64_t row) {
  return static_cast<uint32_t>(hash_combine(hash_combine(seed, layer), row));
}

/// MurmurHash3's 32-bit finaliser over a counter; 32-bit products vectorise on every CPU.
constexpr bool dropout_keeps(uint32_t row_key, uint32_t column, uint32_t threshold) {
  uint32_t bits = row_key + column * 0x9e3779b9U;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return (bits ^ (bits >> 16)) >= threshold;
}

}  // namespace cistern::nn
