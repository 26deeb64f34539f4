#pragma once

#include <cuda_fp16.h>

#include "common/nn/cuda/runtime/kernels/activation.cuh"

namespace cistern::nn::cuda::kernels {

/// The least magnitude that fp16 rounds to infinity.
inline constexpr float kFp16Overflow = 65520;

/// To nearest, ties to even.
__device__ inline uint16_t bf16_bits(float value) {
  const uint32_t bits = __float_as_uint(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fff;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
}

__device__ inline void store(const Operand& operand, Cell cell, float value) {
  const size_t index = cell.row * operand.stride + cell.column;
  if (operand.precision == Precision::kFp32) {
    static_cast<float*>(operand.data)[index] = value;
  } else {
    static_cast<uint16_t*>(operand.data)[index] =
        operand.precision == Precision::kFp16 ? __half_as_ushort(__float2half_rn(value)) : bf16_bits(value);
  }
}

__global__ void pack_cells(Matrix from, Operand to) {
  const Cell cell = this_cell();
  if (cell.within(from)) store(to, cell, cell.of(from));
}

struct LinearGradientTerm {
  Activation activation;
  const StepHeader* step;
  Matrix y;
  Matrix dy;
  Operand dz;
  Scaling scaling;

  __device__ float operator()(Cell cell, uint32_t /*plane*/) const {
    const float gradient = through_activation(activation, step, y, cell, cell.of(dy));
    if (dz.rows == 0) {
      if (!activation.is_identity()) cell.of(dy) = gradient;
      return gradient;
    }
    const float scaled = gradient * scaling.factor;
    if (dz.precision == Precision::kFp16 && fabsf(scaled) >= kFp16Overflow) *scaling.overflow = 1;
    store(dz, cell, scaled);
    return gradient;
  }
};

void pack(Queue& queue, const Matrix& from, const Operand& to) {
  launch(queue, thread_per_cell(from), pack_cells, from, to);
}

void linear_backward(Queue& queue, const Linear& op, const Matrix& dy, const LinearScratch& scratch, Scaling scaling) {
  sum_columns(queue, LinearGradientTerm{op.activation, queue.step, op.y, dy, scratch.dz, scaling}, dy.rows, dy.columns,
              1, scratch.bias.parts, op.bias.gradient != nullptr ? op.bias.gradient : scratch.bias.totals);
}

}  // namespace cistern::nn::cuda::kernels
