#pragma once

#include "common/nn/operations.h"

/// Products over rows that lie anywhere in their matrices, on the calling thread alone.
namespace cistern::nn::cpu {

/// The columns of every result must be a multiple of this.
inline constexpr uint32_t kPickedColumns = 8;

struct Picked {
  Matrix matrix;
  const uint32_t* rows = nullptr;

  float* operator[](size_t pick) const { return matrix.row(rows[pick]); }
};

/// out[i] += in[i] b, for each i below `count`. A product's bits do not depend on the other rows.
void add_products(size_t count, const Picked& in, const Matrix& b, const Picked& out);

/// out[i] += scales[i] in[i], where null scales are ones.
void add_rows(size_t count, const Picked& in, const float* scales, const Picked& out);

/// sums += left[i]^T right[i].
void add_outer_products(size_t count, const Picked& left, const Picked& right, const Matrix& sums);

}  // namespace cistern::nn::cpu
