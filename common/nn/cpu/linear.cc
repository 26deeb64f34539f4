#include <algorithm>

#include "common/base/units.h"
#include "common/nn/cpu/cpu_backend.h"
#include "common/nn/cpu/gemm.h"
#include "common/nn/cpu/sparse_gemm.h"
#include "common/nn/stride.h"

namespace cistern::nn::cpu {
namespace {

// Each product gives at most a square of this side. Larger ones measured no faster, and make oneDNN map memory.
constexpr uint32_t kTile = 256;
// A product that skips zeros lists the other terms first, so its tiles are wide.
constexpr uint32_t kSparseTileColumns = 2048;
// A weight's gradient is cut into about so many tasks, as long as adding the parts stays cheap beside the products.
constexpr uint32_t kWeightTasks = 64;
constexpr uint32_t kPartRowsPerSquare = 256;
constexpr uint32_t kAmplePartRows = 3072;

Matrix block(const Matrix& matrix, Range rows, Range columns) {
  return matrix.row_range(rows.first, rows.count).column_range(columns.first, columns.count);
}

Matrix weight_shaped(const Linear& op, const float* data) { return packed(data, op.y.columns, op.x.columns); }

// Copies columns of `source`, or of its transpose, to fill `panel`.
void fill_panel(const Matrix& source, Transpose form, uint32_t first_column, const Matrix& panel, Range rows) {
  if (form == Transpose::kNo) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      std::copy_n(source.row(row) + first_column, panel.columns, panel.row(row));
    }
    return;
  }
  for (uint32_t column = 0; column < panel.columns; ++column) {
    const float* in = source.row(first_column + column);
    for (uint32_t row = rows.first; row < rows.end(); ++row) panel.row(row)[column] = in[row];
  }
}

// result = a times the weight or its transpose, in tiles that do not depend on the threads. `finish(rows, columns)`
// gets each tile while it is in the cache. The weight is first laid out in panels, one for each column of tiles:
// read in place, a weight with rows of 1,024 floats falls into a few cache sets and halves the speed.
template <typename Finish>
void multiply(Workers& workers, const Matrix& a, const Matrix& weight, Transpose form, const Sink& result,
              const Finish& finish) {
  const bool sparse = is_worth_skipping_zeros(a, result.matrix.columns);
  const Tiling rows(a.rows, kTile);
  // Wide tiles look for the zeros less often, but a small batch would then make too few tasks.
  const uint32_t sparse_columns = std::clamp<size_t>(kTile * (rows.size() / 4), kTile, kSparseTileColumns);
  const Tiling columns(result.matrix.columns, sparse ? sparse_columns : kTile);
  const size_t stride = padded_stride(columns[0].count);
  float* panels = workers.parts(columns.size(), a.columns * stride);
  const auto panel = [&](size_t tile) {
    return Matrix{panels + tile * a.columns * stride, a.columns, columns[tile].count, stride};
  };
  workers.for_rows(a.columns, result.matrix.columns, [&](Range depth) {
    for (size_t tile = 0; tile < columns.size(); ++tile)
      fill_panel(weight, form, columns[tile].first, panel(tile), depth);
  });
  workers.for_each(rows.size() * columns.size(), [&](size_t task) {
    const Range row_range = rows[task / columns.size()];
    const size_t tile = task % columns.size();
    (sparse ? sparse_gemm : gemm)(a.row_range(row_range.first, row_range.count), Transpose::kNo, panel(tile),
                                  {block(result.matrix, row_range, columns[tile]), result.add});
    finish(row_range, columns[tile]);
  });
}

// dz^T x sums over the batch. A small weight has few tiles, so the batch is cut too and the parts are added.
void weight_gradient(Workers& workers, const Linear& op, const Matrix& dz) {
  const bool sparse = is_worth_skipping_zeros(dz, op.x.columns);
  const Tiling units(op.y.columns, kTile);
  const Tiling inputs(op.x.columns, sparse ? kSparseTileColumns : kTile);
  const size_t tiles = units.size() * inputs.size();
  const size_t squares = units.size() * divide_up(op.x.columns, kTile);
  const size_t part_rows = std::min<size_t>(kPartRowsPerSquare * squares, kAmplePartRows);
  const Tiling batch(dz.rows, std::max<uint32_t>(part_rows, divide_up(dz.rows, divide_up(kWeightTasks, tiles))));
  const size_t size = size_t{op.y.columns} * op.x.columns;
  float* parts = batch.size() == 1 ? op.weight.gradient : workers.parts(batch.size(), size);
  workers.for_each(batch.size() * tiles, [&](size_t task) {
    const size_t part = task / tiles;
    const Range unit_range = units[task % tiles / inputs.size()];
    const Range input_range = inputs[task % inputs.size()];
    (sparse ? sparse_gemm : gemm)(block(dz, batch[part], unit_range), Transpose::kYes,
                                  block(op.x, batch[part], input_range),
                                  {block(weight_shaped(op, parts + part * size), unit_range, input_range)});
  });
  if (batch.size() > 1) workers.add_parts(batch.size(), size, op.weight.gradient);
}

}  // namespace

void CpuBackend::linear(const Linear& op) {
  multiply(workers_, op.x, weight_shaped(op, op.weight.value), Transpose::kYes, {op.y}, [&](Range rows, Range units) {
    const Matrix y = op.y.column_range(units.first, units.count);
    const float* bias = op.bias.value == nullptr ? nullptr : op.bias.value + units.first;
    simd_.activate(op.activation, step_.seed, y, bias, y, rows, units.first);
  });
}

void CpuBackend::pass_back_activation(const Linear& op, const Matrix& dy) {
  const float* bias_gradient = workers_.sum_rows(dy.rows, dy.columns, dy.columns, [&](Range rows, float* sums) {
    for (uint32_t row = rows.first; row < rows.end(); ++row) {
      if (!op.activation.is_identity()) simd_.activate_backward(op.activation, step_.seed, op.y, dy, {dy}, {row, 1});
      simd_.add_scaled(1, dy.row(row), sums, dy.columns);
    }
  });
  if (op.bias.gradient != nullptr) std::copy_n(bias_gradient, dy.columns, op.bias.gradient);
}

void CpuBackend::linear_backward(const Linear& op, const Matrix& dy, const Sink& dx) {
  pass_back_activation(op, dy);
  if (op.weight.gradient != nullptr) weight_gradient(workers_, op, dy);
  if (dx.wanted()) multiply(workers_, dy, weight_shaped(op, op.weight.value), Transpose::kNo, dx, [](Range, Range) {});
}

void CpuBackend::gather_linear(const Embedding& embedding, const Linear& op) {
  if (!KeyProducts::suits(step_, embedding, op)) return Backend::gather_linear(embedding, op);
  KeyProducts& products = key_products_.try_emplace(embedding.lookups.data(), workers_).first->second;
  products.forward(step_, embedding, op,
                   [&](Range rows) { simd_.activate(op.activation, step_.seed, op.y, op.bias.value, op.y, rows, 0); });
}

void CpuBackend::gather_linear_backward(const Embedding& embedding, const Linear& op, const Matrix& dy,
                                        const Sink& dx) {
  if (!KeyProducts::suits(step_, embedding, op)) return Backend::gather_linear_backward(embedding, op, dy, dx);
  pass_back_activation(op, dy);
  key_products_.at(embedding.lookups.data()).backward(op, dy, [this](size_t table) { return row_gradients(table); });
}

}  // namespace cistern::nn::cpu
