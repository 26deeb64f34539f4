#pragma once

#include <cuda_runtime.h>

#include "common/nn/cuda/runtime/kernels.h"

/// The three ways in which kernels cover their work: a thread for each cell, a warp for each row, and column sums.
namespace cistern::nn::cuda::kernels {

inline constexpr uint32_t kWarp = 32;
inline constexpr uint32_t kBlock = 256;

struct Grid {
  dim3 blocks;
  dim3 threads;
};

template <typename... Parameters, typename... Arguments>
void launch(Queue& queue, const Grid& grid, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (queue.status != cudaSuccess) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.stream = queue.stream;
  queue.status = cudaLaunchKernelEx(&config, kernel, arguments...);
}

/// Neighbouring threads get neighbouring columns. Rows go along x, the only axis that may pass 65,535 blocks.
inline Grid thread_per_cell(uint32_t rows, uint32_t columns, uint32_t planes = 1) {
  uint32_t width = 1;
  while (width < columns && width < kBlock) width *= 2;
  const uint32_t height = kBlock / width;
  return {
      dim3(static_cast<uint32_t>(divide_up(rows, height)), static_cast<uint32_t>(divide_up(columns, width)), planes),
      dim3(width, height)};
}
inline Grid thread_per_cell(const Matrix& matrix) { return thread_per_cell(matrix.rows, matrix.columns); }

struct Cell {
  uint32_t row;
  uint32_t column;

  __device__ bool within(uint32_t rows, uint32_t columns) const { return row < rows && column < columns; }
  __device__ bool within(const Matrix& matrix) const { return within(matrix.rows, matrix.columns); }
  __device__ float& of(const Matrix& matrix) const { return matrix.row(row)[column]; }
};

__device__ inline Cell this_cell() {
  return {blockIdx.x * blockDim.y + threadIdx.y, blockIdx.y * blockDim.x + threadIdx.x};
}

__device__ inline void put(const Sink& sink, Cell cell, float value) {
  float& target = cell.of(sink.matrix);
  target = sink.add ? target + value : value;
}

inline Grid warp_per_row(uint32_t rows) {
  return {dim3(static_cast<uint32_t>(divide_up(rows, kBlock / kWarp))), dim3(kBlock)};
}

/// A warp's row, and as the column its lane.
__device__ inline Cell this_lane() {
  return {blockIdx.x * (kBlock / kWarp) + threadIdx.x / kWarp, threadIdx.x % kWarp};
}

/// The whole warp calls this and the next, and every lane gets the same result.
__device__ inline float warp_sum(float value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffffU, value, distance);
  return value;
}

__device__ inline float warp_dot(const float* left, const float* right, uint32_t length) {
  float sum = 0;
  for (uint32_t index = this_lane().column; index < length; index += kWarp) sum += left[index] * right[index];
  return warp_sum(sum);
}

template <typename Term>
__global__ void sum_in_parts(Term term, uint32_t rows, uint32_t columns, float* parts) {
  const Cell part = this_cell();
  const uint32_t count = sum_parts(rows);
  if (!part.within(count, columns)) return;
  float sum = 0;
  for (uint32_t row = part.row; row < rows; row += count) sum += term(Cell{row, part.column}, blockIdx.z);
  parts[(size_t{blockIdx.z} * count + part.row) * columns + part.column] = sum;
}

__global__ void add_parts(const float* parts, uint32_t count, Matrix totals) {
  const Cell cell = this_cell();
  if (!cell.within(totals)) return;
  float sum = 0;
  for (uint32_t part = 0; part < count; ++part)
    sum += parts[(size_t{cell.row} * count + part) * totals.columns + cell.column];
  cell.of(totals) = sum;
}

/// totals[plane][column] = the sum over rows of term(cell, plane), which is called once for each.
template <typename Term>
void sum_columns(Queue& queue, const Term& term, uint32_t rows, uint32_t columns, uint32_t planes, float* parts,
                 float* totals) {
  launch(queue, thread_per_cell(sum_parts(rows), columns, planes), sum_in_parts<Term>, term, rows, columns, parts);
  launch(queue, thread_per_cell(planes, columns), add_parts, parts, sum_parts(rows),
         Matrix{totals, planes, columns, columns});
}

struct PlainTerm {
  Matrix values;

  __device__ float operator()(Cell cell, uint32_t /*plane*/) const { return cell.of(values); }
};

}  // namespace cistern::nn::cuda::kernels
