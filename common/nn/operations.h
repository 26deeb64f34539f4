#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/nn/dropout.h"

/// The arguments of a Backend's operations. Every pointer here is to device memory, aligned to 4 bytes only.
namespace cistern::nn {

/// A row-major view. What lies between `columns` and `stride` belongs to other matrices.
struct Matrix {
  float* data = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;
  size_t stride = 0;  ///< Floats from one row to the next.

  constexpr float* row(size_t index) const { return data + index * stride; }
  constexpr Matrix column_range(uint32_t first, uint32_t count) const { return {data + first, rows, count, stride}; }
  constexpr Matrix row_range(uint32_t first, uint32_t count) const { return {row(first), count, columns, stride}; }
  bool operator==(const Matrix&) const = default;
};

/// A view of consecutive floats.
constexpr Matrix packed(const float* data, uint32_t rows, uint32_t columns) {
  return {const_cast<float*>(data), rows, columns, columns};
}

/// Where the gradient of an input goes.
struct Sink {
  Matrix matrix;
  bool add = false;  ///< Otherwise it is overwritten, and may hold NaN before.

  constexpr bool wanted() const { return matrix.data != nullptr; }
  bool operator==(const Sink&) const = default;
};

/// A contiguous tensor, and where its gradient is to be written: null if none is wanted.
struct Parameter {
  const float* value = nullptr;
  float* gradient = nullptr;

  bool operator==(const Parameter&) const = default;
};

/// ReLU, then dropout; the default does neither. A NaN passes through ReLU, so that divergence shows.
struct Activation {
  bool relu = false;
  Dropout dropout;

  constexpr bool is_identity() const { return !relu && dropout.threshold == 0; }
  bool operator==(const Activation&) const = default;
};

/// One sparse column's part in an embedding: its pooled rows fill `dim` columns of the output, from `column`.
/// An empty cell gives zeros.
struct Lookup {
  uint32_t slot = 0;   ///< In Batch::slots.
  uint32_t table = 0;  ///< In Step::table_starts. Several lookups may share it.
  uint32_t dim = 0;
  uint32_t column = 0;
  bool mean = true;     ///< Otherwise the sum.
  bool frozen = false;  ///< It gives its table no gradient.
};

/// y = activation(x weight^T + bias).
struct Linear {
  Matrix x;
  Matrix y;
  Parameter weight;  ///< [y.columns, x.columns]
  Parameter bias;    ///< [y.columns], or with a null `value` none.
  Activation activation;

  bool operator==(const Linear&) const = default;
};

/// An embedding that belongs in some columns of a Linear's x. Nothing else reads it, and no other column needs a
/// gradient.
struct Embedding {
  std::span<const Lookup> lookups;  ///< In host memory.
  uint32_t first_column = 0;
  uint32_t columns = 0;

  Matrix within(const Matrix& x) const { return x.column_range(first_column, columns); }
};

inline constexpr uint32_t kMaxCrossLayers = 64;
inline constexpr uint32_t kCrossSavedPerLayer = 4;

/// x[0] = x, x[l + 1] = x (x[l] . weight[l]) + bias[l] + x[l], y = x[layers].
/// No x[l] needs storing: it is x times a scalar, plus the sum of the biases before l.
struct Cross {
  Matrix x;
  Matrix y;
  uint32_t layers = 0;  ///< From 1 to kMaxCrossLayers.
  Parameter weight;     ///< [layers, x.columns]. Both parameters have a gradient, or neither.
  Parameter bias;       ///< Likewise.
  Matrix saved;         ///< [x.rows, kCrossSavedPerLayer * layers], the back end's own from forward to backward.

  bool operator==(const Cross&) const = default;
};

inline constexpr float kBatchNormEpsilon = 1e-5F;

/// y = (x - mean) / sqrt(variance + kBatchNormEpsilon) * weight + bias, for each column.
struct BatchNorm {
  Matrix x;
  Matrix y;
  Parameter weight;  ///< [x.columns], like all below. Both parameters have a gradient, or neither.
  Parameter bias;
  /// True, only with two rows or more: uses the batch's mean and biased variance, and the forward pass writes the
  /// mean and the unbiased variance to the `gradient` of these two. False: uses their `value`, as constants.
  bool batch_statistics = false;
  Parameter mean;
  Parameter variance;
  float* saved = nullptr;  ///< [2, x.columns], the back end's own from forward to backward.

  bool operator==(const BatchNorm&) const = default;
};

/// Where a Product reads: data[row * stride + g * group + c * column + t * term]. A step of 0 repeats a value.
struct Factor {
  const float* data = nullptr;  ///< Null: ones.
  size_t stride = 0;
  uint32_t group = 0;
  uint32_t column = 0;
  uint32_t term = 0;

  bool operator==(const Factor&) const = default;
};

/// In each row, y[g * y_group + c] = scale * (the sum over t < terms of a * b), for g < groups and c < width.
/// Other cells of y stay as they are. Slices, sums, broadcasts and products cell by cell all have this form, and so do
/// their gradients. A factor may be y itself if each cell reads only its own.
struct Product {
  Sink y;  ///< With a stride of 0, its `groups * width` consecutive floats are overwritten by the sum over all rows.
  uint32_t groups = 1;
  uint32_t y_group = 0;
  uint32_t width = 1;
  uint32_t terms = 1;  ///< 0 gives zeros.
  Factor a;
  Factor b;
  float scale = 1;

  bool operator==(const Product&) const = default;
};

/// A row of x is vectors of `dim` floats, and y[pair_place(i, j)] = vector i . vector j, for each j < i.
struct Pairs {
  Matrix x;
  Matrix y;
  uint32_t dim = 0;

  constexpr uint32_t vectors() const { return x.columns / dim; }
  bool operator==(const Pairs&) const = default;
};

constexpr uint64_t pair_place(uint64_t i, uint64_t j) { return i * (i - 1) / 2 + j; }

/// y = the sigmoid of each cell, or the softmax of each row.
struct Squash {
  Matrix x;
  Matrix y;
  bool softmax = false;

  bool operator==(const Squash&) const = default;
};

/// The loss of one label. Each matrix has one column.
struct Loss {
  Matrix outputs;
  Matrix labels;
  bool squared = false;            ///< The squared error, or else the log loss of a logit.
  const float* weights = nullptr;  ///< [rows], each a factor of its row's loss. Null: ones.
  float weight = 1;                ///< A factor of every row's loss.
  float scale = 1;                 ///< A factor of the gradient alone.
  Matrix gradient;

  bool operator==(const Loss&) const = default;
};

}  // namespace cistern::nn
