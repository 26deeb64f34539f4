#include "common/nn/cpu/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "common/base/units.h"
#include "common/nn/cpu/gemm.h"
#include "common/nn/curves.h"

namespace cistern::nn {
namespace cpu {

DeviceStep CpuBackend::begin(const Step& step) {
  step_ = step;
  loss_ = 0;
  is_zeroed_.assign(step.gradients.rows.empty() ? 0 : step.table_starts.size(), 0);
  zero(step.gradients.weights);
  return {step.batch->dense.data(),      step.batch->labels.data(), step.inputs.weights.data(),
          step.gradients.weights.data(), step.logits.data(),        step.batch->weights.data()};
}

double CpuBackend::finish() {
  for (size_t table = 0; table < is_zeroed_.size(); ++table) row_gradients(table);
  return loss_;
}

float* CpuBackend::row_gradients(size_t table) {
  const std::span<float> all = step_.gradients.rows;
  if (all.empty()) return nullptr;
  float* first = all.data() + step_.table_starts[table];
  float* end = all.data() + (table + 1 < is_zeroed_.size() ? step_.table_starts[table + 1] : all.size());
  if (std::exchange(is_zeroed_[table], 1) == 0) std::fill(first, end, 0.0F);
  return first;
}

void CpuBackend::zero(std::span<float> values) {
  constexpr size_t kChunk = 65536;
  workers_.for_each(divide_up(values.size(), kChunk), [&](size_t chunk) {
    const size_t first = chunk * kChunk;
    std::fill_n(values.data() + first, std::min(kChunk, values.size() - first), 0.0F);
  });
}

void CpuBackend::activate(const Activation& activation, const Matrix& x, const Matrix& y) {
  workers_.for_rows(y.rows, y.columns,
                    [&](Range rows) { simd_.activate(activation, step_.seed, x, nullptr, y, rows, 0); });
}

void CpuBackend::activate_backward(const Activation& activation, const Matrix& y, const Matrix& dy, const Sink& dx) {
  workers_.for_rows(dy.rows, dy.columns,
                    [&](Range rows) { simd_.activate_backward(activation, step_.seed, y, dy, dx, rows); });
}

void CpuBackend::squash(const Squash& op) {
  workers_.for_rows(op.y.rows, op.y.columns, [&](Range rows) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      const float* x = op.x.row(row);
      if (op.softmax) {
        softmax(x, op.y.row(row), op.y.columns);
      } else {
        std::transform(x, x + op.y.columns, op.y.row(row), sigmoid<float>);
      }
    }
  });
}

void CpuBackend::loss(const Loss& op) {
  const FlushDenormals flush;
  for (uint32_t row = 0; row < op.outputs.rows; ++row) loss_ += take_loss(op, row);
}

}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(size_t threads) {
  cpu::prepare_gemm();
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace cistern::nn
