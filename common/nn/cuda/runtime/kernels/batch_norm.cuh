#pragma once

#include "common/nn/cuda/runtime/kernels/grid.cuh"

/// BatchNorm::saved holds the mean and the inverse of the standard deviation.
namespace cistern::nn::cuda::kernels {

/// A second pass, since the mean of squares loses a variance that is small beside the mean.
struct CentredSquareTerm {
  Matrix x;
  const float* sums;
  float rows;

  __device__ float operator()(Cell cell, uint32_t /*plane*/) const {
    const float centred = cell.of(x) - sums[cell.column] / rows;
    return centred * centred;
  }
};

__global__ void batch_norm_statistics(BatchNorm op, const float* totals, Population population) {
  const Cell cell = this_cell();
  const uint32_t columns = op.x.columns;
  if (!cell.within(1, columns)) return;
  const uint32_t column = cell.column;
  const float mean = op.batch_statistics ? totals[column] / population.rows : op.mean.value[column];
  const float variance = op.batch_statistics ? totals[columns + column] / population.rows : op.variance.value[column];
  op.saved[column] = mean;
  op.saved[columns + column] = 1 / sqrtf(variance + kBatchNormEpsilon);
  if (op.batch_statistics && population.reports) {
    op.mean.gradient[column] = mean;
    op.variance.gradient[column] = totals[columns + column] / (population.rows - 1);
  }
}

__device__ inline float normalised(const BatchNorm& op, Cell cell) {
  return (cell.of(op.x) - op.saved[cell.column]) * op.saved[op.x.columns + cell.column];
}

__global__ void batch_norm_cells(BatchNorm op) {
  const Cell cell = this_cell();
  if (cell.within(op.x))
    cell.of(op.y) = normalised(op, cell) * op.weight.value[cell.column] + op.bias.value[cell.column];
}

/// The two planes add up to the gradients of the bias and of the weight.
struct BatchNormGradientTerm {
  BatchNorm op;
  Matrix dy;

  __device__ float operator()(Cell cell, uint32_t plane) const {
    return cell.of(dy) * (plane == 0 ? 1 : normalised(op, cell));
  }
};

__global__ void batch_norm_cells_backward(BatchNorm op, Matrix dy, Sink dx, const float* totals,
                                          Population population) {
  const Cell cell = this_cell();
  if (!cell.within(dy)) return;
  const float bias_gradient = totals[cell.column];
  const float weight_gradient = totals[dy.columns + cell.column];
  if (cell.row == 0 && population.reports && op.weight.gradient != nullptr) {
    op.bias.gradient[cell.column] = bias_gradient;
    op.weight.gradient[cell.column] = weight_gradient;
  }
  if (!dx.wanted()) return;
  float gradient = cell.of(dy);
  if (op.batch_statistics) gradient -= (bias_gradient + normalised(op, cell) * weight_gradient) / population.rows;
  put(dx, cell, gradient * op.saved[dy.columns + cell.column] * op.weight.value[cell.column]);
}

void batch_norm_sum(Queue& queue, const BatchNorm& op, const ColumnSums& sums) {
  sum_columns(queue, PlainTerm{op.x}, op.x.rows, op.x.columns, 1, sums.parts, sums.totals);
}

void batch_norm_sum_squares(Queue& queue, const BatchNorm& op, const ColumnSums& sums, Population population) {
  sum_columns(queue, CentredSquareTerm{op.x, sums.totals, population.rows}, op.x.rows, op.x.columns, 1, sums.parts,
              sums.totals + op.x.columns);
}

void batch_norm(Queue& queue, const BatchNorm& op, const ColumnSums& sums, Population population) {
  launch(queue, thread_per_cell(1, op.x.columns), batch_norm_statistics, op, sums.totals, population);
  launch(queue, thread_per_cell(op.x), batch_norm_cells, op);
}

void batch_norm_sum_gradients(Queue& queue, const BatchNorm& op, const Matrix& dy, const ColumnSums& sums) {
  sum_columns(queue, BatchNormGradientTerm{op, dy}, dy.rows, dy.columns, 2, sums.parts, sums.totals);
}

void batch_norm_backward(Queue& queue, const BatchNorm& op, const Matrix& dy, const Sink& dx, const ColumnSums& sums,
                         Population population) {
  launch(queue, thread_per_cell(dy), batch_norm_cells_backward, op, dy, dx, sums.totals, population);
}

}  // namespace cistern::nn::cuda::kernels
