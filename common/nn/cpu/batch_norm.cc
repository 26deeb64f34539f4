#include <algorithm>
#include <cmath>

#include "common/nn/cpu/cpu_backend.h"

// `saved` holds the mean and the inverse of the standard deviation.
namespace cistern::nn::cpu {
namespace {

// Two passes, since the mean of squares loses a variance that is small beside the mean.
void measure(Workers& workers, const Kernels& simd, const BatchNorm& op, float* mean, float* variance) {
  const Matrix& x = op.x;
  const size_t n = x.columns;
  const auto count = static_cast<float>(x.rows);
  const float* totals = workers.sum_rows(x.rows, n, n, [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) simd.add_scaled(1, x.row(row), sums, n);
  });
  for (size_t i = 0; i < n; ++i) op.mean.gradient[i] = mean[i] = totals[i] / count;
  const float* squares = workers.sum_rows(x.rows, n, n, [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) simd.add_squares(x.row(row), mean, sums, n);
  });
  for (size_t i = 0; i < n; ++i) {
    variance[i] = squares[i] / count;
    op.variance.gradient[i] = squares[i] / (count - 1);
  }
}

}  // namespace

void CpuBackend::batch_norm(const BatchNorm& op) {
  const FlushDenormals flush;
  const size_t n = op.x.columns;
  float* mean = op.saved;
  float* inverse_deviation = op.saved + n;
  scratch_.resize(2 * n);
  float* variance = scratch_.data();
  float* scale = variance + n;
  if (op.batch_statistics) {
    measure(workers_, simd_, op, mean, variance);
  } else {
    std::copy_n(op.mean.value, n, mean);
    std::copy_n(op.variance.value, n, variance);
  }
  for (size_t i = 0; i < n; ++i) {
    inverse_deviation[i] = 1 / std::sqrt(variance[i] + kBatchNormEpsilon);
    scale[i] = inverse_deviation[i] * op.weight.value[i];
  }
  workers_.for_rows(op.x.rows, n, [&](Range rows) {
    for (uint32_t row = rows.first; row < rows.end(); ++row)
      simd_.center_and_scale(op.x.row(row), mean, scale, op.bias.value, op.y.row(row), n);
  });
}

void CpuBackend::batch_norm_backward(const BatchNorm& op, const Matrix& dy, const Sink& dx) {
  const FlushDenormals flush;
  const size_t n = op.x.columns;
  const float* mean = op.saved;
  const float* inverse_deviation = op.saved + n;
  const float* totals = workers_.sum_rows(dy.rows, n, 2 * n, [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      simd_.add_scaled(1, dy.row(row), sums, n);
      simd_.center_and_scale(op.x.row(row), mean, dy.row(row), sums + n, sums + n, n);
    }
  });

  // dx = dy * scale + offset + (x - mean) * slope. The last two come through the batch's statistics.
  scratch_.resize(3 * n);
  float* scale = scratch_.data();
  float* offset = scale + n;
  float* slope = offset + n;
  const float share = op.batch_statistics ? 1 / static_cast<float>(dy.rows) : 0;
  for (size_t i = 0; i < n; ++i) {
    const float weight_gradient = totals[n + i] * inverse_deviation[i];
    scale[i] = inverse_deviation[i] * op.weight.value[i];
    offset[i] = -scale[i] * share * totals[i];
    slope[i] = -scale[i] * share * weight_gradient * inverse_deviation[i];
    if (op.weight.gradient == nullptr) continue;
    op.weight.gradient[i] = weight_gradient;
    op.bias.gradient[i] = totals[i];
  }
  if (!dx.wanted()) return;
  workers_.for_rows(dy.rows, n, [&](Range rows) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      float* out = dx.matrix.row(row);
      simd_.multiply_add(dy.row(row), scale, offset, out, dx.add, n);
      simd_.center_and_scale(op.x.row(row), mean, slope, out, out, n);
    }
  });
}

}  // namespace cistern::nn::cpu
