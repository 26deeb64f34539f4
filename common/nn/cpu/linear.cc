#include <algorithm>

#include "common/base/units.h"
#include "common/nn/cpu/cpu_backend.h"
#include "common/nn/cpu/gemm.h"

namespace cistern::nn::cpu {
namespace {

constexpr uint32_t kTileRows = 512;
constexpr uint32_t kTileColumns = 512;
constexpr uint32_t kWeightTile = 512;
constexpr uint32_t kWeightTasks = 24;
constexpr uint32_t kPartRows = 256;

Matrix block(const Matrix& matrix, Range rows, Range columns) {
  return matrix.row_range(rows.first, rows.count).column_range(columns.first, columns.count);
}

Range all(uint32_t length) { return {0, length}; }

Matrix weight_shaped(const Linear& op, const float* data) {
  return {const_cast<float*>(data), op.y.columns, op.x.columns, op.x.columns};
}

// Covers a result with tiles that depend on its shape alone.
template <typename Work>
void for_tiles(Workers& workers, const Matrix& result, const Work& work) {
  const Tiling rows(result.rows, kTileRows);
  const Tiling columns(result.columns, kTileColumns);
  workers.for_each(rows.size() * columns.size(),
                   [&](size_t task) { work(rows[task / columns.size()], columns[task % columns.size()]); });
}

// dz^T x sums over the batch. A small weight has few tiles, so the batch is cut too and the parts are added.
void weight_gradient(Workers& workers, const Linear& op, const Matrix& dz) {
  const Tiling units(op.y.columns, kWeightTile);
  const Tiling inputs(op.x.columns, kWeightTile);
  const size_t tiles = units.size() * inputs.size();
  const Tiling batch(dz.rows, std::max<uint32_t>(kPartRows, divide_up(dz.rows, divide_up(kWeightTasks, tiles))));
  const size_t size = size_t{op.y.columns} * op.x.columns;
  float* parts = batch.size() == 1 ? op.weight.gradient : workers.parts(batch.size(), size);
  workers.for_each(batch.size() * tiles, [&](size_t task) {
    const size_t part = task / tiles;
    const Range unit_range = units[task % tiles / inputs.size()];
    const Range input_range = inputs[task % inputs.size()];
    gemm(block(dz, batch[part], unit_range), Transpose::kYes, block(op.x, batch[part], input_range), Transpose::kNo,
         {block(weight_shaped(op, parts + part * size), unit_range, input_range)});
  });
  if (batch.size() > 1) workers.add_parts(batch.size(), size, op.weight.gradient);
}

}  // namespace

void CpuBackend::linear(const Linear& op) {
  const Matrix weight = weight_shaped(op, op.weight.value);
  const Range inputs = all(op.x.columns);
  for_tiles(workers_, op.y, [&](Range rows, Range units) {
    gemm(block(op.x, rows, inputs), Transpose::kNo, block(weight, units, inputs), Transpose::kYes,
         {block(op.y, rows, units)});
    const Matrix y = op.y.column_range(units.first, units.count);
    simd_.activate(op.activation, step_.seed, y, op.bias.value + units.first, y, rows, units.first);
  });
}

void CpuBackend::linear_backward(const Linear& op, const Matrix& dy, const Sink& dx) {
  const float* bias_gradient = workers_.sum_rows(dy.rows, dy.columns, dy.columns, [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      if (!op.activation.is_identity()) simd_.activate_backward(op.activation, step_.seed, op.y, dy, {dy}, {row, 1});
      simd_.add_scaled(1, dy.row(row), sums, dy.columns);
    }
  });
  if (op.bias.gradient != nullptr) std::copy_n(bias_gradient, dy.columns, op.bias.gradient);
  if (op.weight.gradient != nullptr) weight_gradient(workers_, op, dy);
  if (!dx.wanted()) return;
  const Matrix weight = weight_shaped(op, op.weight.value);
  const Range units = all(dy.columns);
  for_tiles(workers_, dx.matrix, [&](Range rows, Range inputs) {
    gemm(block(dy, rows, units), Transpose::kNo, block(weight, units, inputs), Transpose::kNo,
         {block(dx.matrix, rows, inputs), dx.add});
  });
}

}  // namespace cistern::nn::cpu
