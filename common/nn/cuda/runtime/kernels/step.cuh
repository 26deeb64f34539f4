#pragma once

#include "common/nn/cuda/runtime/kernels/grid.cuh"

/// The kernels that belong to no layer.
namespace cistern::nn::cuda::kernels {

__global__ void mark_progress(volatile uint32_t* progress, uint32_t value) { *progress = value; }

__global__ void log_loss_rows(Matrix logits, const float* labels, float scale, Matrix gradient, float* losses) {
  const Cell cell = this_cell();
  if (!cell.within(logits)) return;
  const float logit = cell.of(logits);
  const float label = labels[cell.row];
  const float small_odds = expf(-fabsf(logit));
  const float probability = (logit >= 0 ? 1 : small_odds) / (1 + small_odds);
  losses[cell.row] = fmaxf(logit, 0) - logit * label + log1pf(small_odds);
  cell.of(gradient) = (probability - label) * scale;
}

void mark(Queue& queue, uint32_t* progress, uint32_t value) { launch(queue, Grid{}, mark_progress, progress, value); }

void log_loss(Queue& queue, const Matrix& logits, const float* labels, float scale, const Matrix& gradient,
              float* losses) {
  launch(queue, thread_per_cell(logits), log_loss_rows, logits, labels, scale, gradient, losses);
}

}  // namespace cistern::nn::cuda::kernels
