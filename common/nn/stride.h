#pragma once

#include <cstddef>

#include "common/base/units.h"

namespace cistern::nn {

inline constexpr size_t kLineFloats = 16;

/// Wide rows start on cache lines, and avoid the strides that would map a column to a few cache sets.
constexpr size_t padded_stride(size_t columns) {
  if (columns < kLineFloats) return columns;
  const size_t stride = round_up(columns, kLineFloats);
  return stride % 128 == 0 ? stride + kLineFloats : stride;
}

}  // namespace cistern::nn
