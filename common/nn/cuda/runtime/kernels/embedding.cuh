#pragma once

#include "common/nn/cuda/runtime/kernels/grid.cuh"

/// A plane of the grid for each lookup, and a thread for each float of its output.
namespace cistern::nn::cuda::kernels {

/// The ids in one cell of the batch.
struct Bag {
  __device__ Bag(const PlacedLookup& placed, const uint32_t* batch, uint32_t row) {
    const bool single = placed.offsets == PlacedLookup::kOneIdEach;
    const uint32_t first = single ? row : batch[placed.offsets + row];
    ids = batch + placed.ids + first;
    size = single ? 1 : batch[placed.offsets + row + 1] - first;
    share = placed.lookup.mean && size > 1 ? 1 / static_cast<float>(size) : 1;
  }

  const uint32_t* ids;
  uint32_t size;
  float share;
};

__global__ void gather_rows(const PlacedLookup* lookups, const uint32_t* batch, const float* rows, Matrix y) {
  const PlacedLookup placed = lookups[blockIdx.z];
  const Cell cell = this_cell();
  if (!cell.within(y.rows, placed.lookup.dim)) return;
  const Bag bag(placed, batch, cell.row);
  float sum = 0;
  for (uint32_t index = 0; index < bag.size; ++index) {
    sum += rows[placed.table + size_t{bag.ids[index]} * placed.lookup.dim + cell.column];
  }
  y.row(cell.row)[placed.lookup.column + cell.column] = sum * bag.share;
}

/// Repeated keys meet in atomic additions, so the order of their sum is not fixed.
__global__ void scatter_rows(const PlacedLookup* lookups, const uint32_t* batch, Matrix dy, float* gradients) {
  const PlacedLookup placed = lookups[blockIdx.z];
  const Cell cell = this_cell();
  if (placed.lookup.frozen || !cell.within(dy.rows, placed.lookup.dim)) return;
  const Bag bag(placed, batch, cell.row);
  const float gradient = dy.row(cell.row)[placed.lookup.column + cell.column] * bag.share;
  for (uint32_t index = 0; index < bag.size; ++index) {
    atomicAdd(&gradients[placed.table + size_t{bag.ids[index]} * placed.lookup.dim + cell.column], gradient);
  }
}

template <typename Kernel, typename From, typename To>
void launch_lookups(Queue& queue, const Lookups& lookups, uint32_t rows, Kernel kernel, const From& from,
                    const To& to) {
  constexpr size_t kMaxPlanes = 65535;
  for (size_t first = 0; first < lookups.count; first += kMaxPlanes) {
    const size_t left = lookups.count - first;
    const Grid grid =
        thread_per_cell(rows, lookups.widest, static_cast<uint32_t>(left < kMaxPlanes ? left : kMaxPlanes));
    launch(queue, grid, kernel, lookups.placed + first, lookups.batch, from, to);
  }
}

void gather(Queue& queue, const Lookups& lookups, const float* rows, const Matrix& y) {
  launch_lookups(queue, lookups, y.rows, gather_rows, rows, y);
}

void scatter(Queue& queue, const Lookups& lookups, const Matrix& dy, float* row_gradients) {
  launch_lookups(queue, lookups, dy.rows, scatter_rows, dy, row_gradients);
}

}  // namespace cistern::nn::cuda::kernels
