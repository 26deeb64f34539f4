#pragma once

#include "common/nn/cuda/runtime/kernels/grid.cuh"

/// All of a network's cross layers in one pass. With B[l] the sum of the biases before layer l, x[l] = c[l] x + B[l],
/// where c[0] = 1 and c[l + 1] = c[l] (1 + x . weight[l]) + B[l] . weight[l].
namespace cistern::nn::cuda::kernels {

/// What a row keeps in Cross::saved, for each layer l.
struct CrossRow {
  __device__ CrossRow(const Cross& op, uint32_t row)
      : product(op.saved.row(row)),
        next_c(product + op.layers),
        dproduct(next_c + op.layers),
        dnext_c(dproduct + op.layers) {}

  __device__ float c(uint32_t layer) const { return layer == 0 ? 1 : next_c[layer - 1]; }

  float* product;  ///< x . weight[l]
  float* next_c;   ///< c[l + 1]
  float* dproduct;
  float* dnext_c;
};

/// Warp l writes B[l] . weight[l], and one more warp writes B[layers].
__global__ void cross_biases(Cross op, float* bias_sum, float* bias_products) {
  const Cell lane = this_lane();
  const uint32_t layer = lane.row;
  if (layer > op.layers) return;
  const size_t columns = op.x.columns;
  float product = 0;
  for (size_t column = lane.column; column < columns; column += kWarp) {
    float sum = 0;
    for (uint32_t before = 0; before < layer; ++before) sum += op.bias.value[before * columns + column];
    if (layer == op.layers) {
      bias_sum[column] = sum;
    } else {
      product += sum * op.weight.value[layer * columns + column];
    }
  }
  product = warp_sum(product);
  if (layer < op.layers && lane.column == 0) bias_products[layer] = product;
}

__global__ void cross_rows(Cross op, const float* bias_sum, const float* bias_products) {
  const Cell lane = this_lane();
  if (lane.row >= op.x.rows) return;
  const uint32_t columns = op.x.columns;
  const float* x = op.x.row(lane.row);
  const CrossRow saved(op, lane.row);
  float c = 1;
  for (uint32_t layer = 0; layer < op.layers; ++layer) {
    const float product = warp_dot(x, op.weight.value + size_t{layer} * columns, columns);
    c += c * product + bias_products[layer];
    if (lane.column == 0) {
      saved.product[layer] = product;
      saved.next_c[layer] = c;
    }
  }
  for (Cell cell = lane; cell.column < columns; cell.column += kWarp)
    cell.of(op.y) = c * x[cell.column] + bias_sum[cell.column];
}

__global__ void cross_scalars_backward(Cross op, Matrix dy) {
  const Cell lane = this_lane();
  if (lane.row >= dy.rows) return;
  float dc = warp_dot(dy.row(lane.row), op.x.row(lane.row), dy.columns);
  if (lane.column != 0) return;
  const CrossRow saved(op, lane.row);
  for (uint32_t layer = op.layers; layer-- > 0;) {
    saved.dproduct[layer] = dc * saved.c(layer);
    saved.dnext_c[layer] = dc;
    dc *= 1 + saved.product[layer];
  }
}

__global__ void cross_input_backward(Cross op, Matrix dy, Sink dx) {
  const Cell cell = this_cell();
  if (!cell.within(dy)) return;
  const CrossRow saved(op, cell.row);
  float gradient = saved.c(op.layers) * cell.of(dy);
  for (uint32_t layer = 0; layer < op.layers; ++layer) {
    gradient += saved.dproduct[layer] * op.weight.value[size_t{layer} * dy.columns + cell.column];
  }
  put(dx, cell, gradient);
}

struct CrossTerm {
  Cross op;
  Matrix dy;

  __device__ float operator()(Cell cell, uint32_t plane) const {
    return plane == op.layers ? cell.of(dy) : CrossRow(op, cell.row).dproduct[plane] * cell.of(op.x);
  }
};

__global__ void cross_parameters_backward(Cross op, const float* by_column, const float* dnext_c) {
  const Cell cell = this_cell();
  const size_t columns = op.x.columns;
  if (!cell.within(1, op.x.columns)) return;
  float biases_before = 0;
  for (uint32_t layer = 0; layer < op.layers; ++layer) {
    const size_t index = layer * columns + cell.column;
    op.weight.gradient[index] = by_column[index] + dnext_c[layer] * biases_before;
    biases_before += op.bias.value[index];
  }
  // A bias reaches the output directly, and through the products of all later layers.
  float gradient = by_column[op.layers * columns + cell.column];
  for (uint32_t layer = op.layers; layer-- > 0;) {
    const size_t index = layer * columns + cell.column;
    op.bias.gradient[index] = gradient;
    gradient += dnext_c[layer] * op.weight.value[index];
  }
}

void cross(Queue& queue, const Cross& op, const CrossScratch& scratch) {
  launch(queue, warp_per_row(op.layers + 1), cross_biases, op, scratch.bias_sum, scratch.bias_products);
  launch(queue, warp_per_row(op.x.rows), cross_rows, op, scratch.bias_sum, scratch.bias_products);
}

void cross_backward(Queue& queue, const Cross& op, const Matrix& dy, const Sink& dx, const CrossScratch& scratch) {
  launch(queue, warp_per_row(dy.rows), cross_scalars_backward, op, dy);
  if (dx.wanted()) launch(queue, thread_per_cell(dy), cross_input_backward, op, dy, dx);
  if (op.weight.gradient == nullptr) return;
  const ColumnSums& by_column = scratch.by_column;
  const ColumnSums& by_layer = scratch.by_layer;
  sum_columns(queue, CrossTerm{op, dy}, dy.rows, dy.columns, op.layers + 1, by_column.parts, by_column.totals);
  const Matrix dnext_c = op.saved.column_range(3 * op.layers, op.layers);
  sum_columns(queue, PlainTerm{dnext_c}, dy.rows, op.layers, 1, by_layer.parts, by_layer.totals);
  launch(queue, thread_per_cell(1, dy.columns), cross_parameters_backward, op, by_column.totals, by_layer.totals);
}

}  // namespace cistern::nn::cuda::kernels
