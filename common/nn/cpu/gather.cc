#include <algorithm>

#include "common/base/units.h"
#include "common/nn/cpu/cpu_backend.h"

namespace cistern::nn::cpu {
namespace {

// Neighbouring columns are walked together, a block of rows at a time: their tables stay in the cache, and the
// matrix is touched in runs of several cache lines.
constexpr uint32_t kGroup = 4;
constexpr uint32_t kBlockRows = 32;
constexpr uint32_t kTaskRows = 4096;

}  // namespace

void CpuBackend::gather(std::span<const Lookup> lookups, const Matrix& y) {
  const Tiling tiles(y.rows, kTaskRows);
  workers_.for_each(divide_up(lookups.size(), kGroup) * tiles.size(), [&](size_t task) {
    const auto rest = lookups.subspan(task / tiles.size() * kGroup);
    const Range rows = tiles[task % tiles.size()];
    for (uint32_t first = rows.first; first < rows.end(); first += kBlockRows) {
      for (const Lookup& lookup : rest.first(std::min<size_t>(kGroup, rest.size()))) {
        const float* table = step_.inputs.rows.data() + step_.table_starts[lookup.table];
        simd_.gather(lookup, step_.batch->slots[lookup.slot], table, y,
                     {first, std::min(kBlockRows, rows.end() - first)});
      }
    }
  });
}

// A table belongs to one task, so its sums need no lock and have one order.
void CpuBackend::gather_backward(std::span<const Lookup> lookups, const Matrix& dy) {
  workers_.for_each(divide_up(step_.table_starts.size(), kGroup), [&](size_t group) {
    std::vector<const Lookup*> members;
    for (const Lookup& lookup : lookups) {
      if (lookup.table / kGroup == group && !lookup.frozen) members.push_back(&lookup);
    }
    for (uint32_t first = 0; first < dy.rows; first += kBlockRows) {
      for (const Lookup* lookup : members) {
        float* table = step_.gradients.rows.data() + step_.table_starts[lookup->table];
        simd_.scatter(*lookup, step_.batch->slots[lookup->slot], table, dy,
                      {first, std::min(kBlockRows, dy.rows - first)});
      }
    }
  });
}

}  // namespace cistern::nn::cpu
