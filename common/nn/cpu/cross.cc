#include <algorithm>
#include <array>

#include "common/nn/cpu/cpu_backend.h"

// With B[l] the sum of the biases before layer l, x[l] = c[l] x + B[l], where c[0] = 1 and
// c[l + 1] = c[l] (1 + x . weight[l]) + B[l] . weight[l]. A row saves x . weight[l] and c[l + 1] for each layer.
namespace cistern::nn::cpu {
namespace {

// Writes B[0] to B[layers], one after the other.
void sum_biases(const Kernels& simd, const Cross& op, std::vector<float>& sums) {
  const size_t n = op.x.columns;
  sums.assign((op.layers + 1) * n, 0);
  for (size_t l = 0; l < op.layers; ++l)
    simd.scale_and_offset(1, op.bias.value + l * n, &sums[l * n], &sums[(l + 1) * n], n);
}

// What the backward pass sums over rows.
struct CrossSums {
  CrossSums(const Cross& op, float* data)
      : weight(data), dy(weight + size_t{op.layers} * op.x.columns), dc(dy + op.x.columns) {}
  static size_t floats(const Cross& op) { return size_t{op.layers + 1} * op.x.columns + op.layers; }

  float* weight;  // [layers, columns]: the part of the weight's gradient that comes through x . weight[l].
  float* dy;      // [columns]
  float* dc;      // [layers]: the gradient of c[l + 1].
};

void backward_row(const Kernels& simd, const Cross& op, uint32_t row, const float* dy, const Sink& dx,
                  const CrossSums& sums) {
  const size_t n = op.x.columns;
  const float* x = op.x.row(row);
  const float* products = op.saved.row(row);
  const float* next_c = products + op.layers;
  float* out = dx.wanted() ? dx.matrix.row(row) : nullptr;
  if (out != nullptr) simd.scale_and_offset(next_c[op.layers - 1], dy, dx.add ? out : nullptr, out, n);
  simd.add_scaled(1, dy, sums.dy, n);
  float dc = simd.dot(dy, x, n);
  for (size_t l = op.layers; l-- > 0;) {
    const float dproduct = l == 0 ? dc : dc * next_c[l - 1];
    if (out != nullptr) simd.add_scaled(dproduct, op.weight.value + l * n, out, n);
    simd.add_scaled(dproduct, x, sums.weight + l * n, n);
    sums.dc[l] += dc;
    dc *= 1 + products[l];
  }
}

}  // namespace

void CpuBackend::cross(const Cross& op) {
  const FlushDenormals flush;
  const size_t n = op.x.columns;
  sum_biases(simd_, op, scratch_);
  std::array<float, kMaxCrossLayers> bias_products{};
  for (size_t l = 0; l < op.layers; ++l) bias_products[l] = simd_.dot(&scratch_[l * n], op.weight.value + l * n, n);

  workers_.for_rows(op.x.rows, n, [&](Range rows) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      float* saved = op.saved.row(row);
      float c = 1;
      for (size_t l = 0; l < op.layers; ++l) {
        saved[l] = simd_.dot(op.x.row(row), op.weight.value + l * n, n);
        c += c * saved[l] + bias_products[l];
        saved[op.layers + l] = c;
      }
      simd_.scale_and_offset(c, op.x.row(row), &scratch_[op.layers * n], op.y.row(row), n);
    }
  });
}

void CpuBackend::cross_backward(const Cross& op, const Matrix& dy, const Sink& dx) {
  const FlushDenormals flush;
  const size_t n = op.x.columns;
  const CrossSums total(op, workers_.sum_rows(dy.rows, n, CrossSums::floats(op), [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) backward_row(simd_, op, row, dy.row(row), dx, {op, sums});
  }));
  if (op.weight.gradient == nullptr) return;

  sum_biases(simd_, op, scratch_);
  for (size_t l = op.layers; l-- > 0;) {
    simd_.scale_and_offset(total.dc[l], &scratch_[l * n], total.weight + l * n, op.weight.gradient + l * n, n);
    // A bias reaches the output directly, and through the products of all later layers.
    std::copy_n(total.dy, n, op.bias.gradient + l * n);
    simd_.add_scaled(total.dc[l], op.weight.value + l * n, total.dy, n);
  }
}

}  // namespace cistern::nn::cpu
