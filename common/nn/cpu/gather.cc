#include <algorithm>

#include "common/base/units.h"
#include "common/nn/cpu/cpu_backend.h"

// Both passes walk down one column at a time, so that its table stays in the cache.
namespace cistern::nn::cpu {
namespace {

// A task takes a few neighbours, since narrow ones share the matrix's cache lines.
constexpr uint32_t kGroup = 4;
constexpr uint32_t kTaskRows = 4096;

}  // namespace

void CpuBackend::gather(std::span<const Lookup> lookups, const Matrix& y) {
  const Tiling tiles(y.rows, kTaskRows);
  workers_.for_each(divide_up(lookups.size(), kGroup) * tiles.size(), [&](size_t task) {
    const auto rest = lookups.subspan(task / tiles.size() * kGroup);
    for (const Lookup& lookup : rest.first(std::min<size_t>(kGroup, rest.size()))) {
      const float* table = step_.inputs.rows.data() + step_.table_starts[lookup.table];
      simd_.gather(lookup, step_.batch->slots[lookup.slot], table, y, tiles[task % tiles.size()]);
    }
  });
}

// A table belongs to one task, so its sums need no lock and have one order.
void CpuBackend::gather_backward(std::span<const Lookup> lookups, const Matrix& dy) {
  workers_.for_each(divide_up(step_.table_starts.size(), kGroup), [&](size_t group) {
    for (const Lookup& lookup : lookups) {
      if (lookup.table / kGroup != group || lookup.frozen) continue;
      simd_.scatter(lookup, step_.batch->slots[lookup.slot], row_gradients(lookup.table), dy);
    }
  });
}

}  // namespace cistern::nn::cpu
