#include "ps/store/footprint.h"

#include "ps/store/optimizers/optimizer.h"

namespace cistern::ps {

uint64_t bytes_per_row(const TableSpec& spec) {
  constexpr uint64_t kHeaderAndIndexBytes = 48;
  return (spec.dim + make_optimizer(spec).initial_state.size()) * sizeof(float) + kHeaderAndIndexBytes;
}

}  // namespace cistern::ps
