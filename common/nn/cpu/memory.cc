#include "common/nn/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cistern::nn::cpu {

std::shared_ptr<float> allocate_floats(size_t floats) {
  constexpr size_t kHugePage = 2 * kMiB;
  const size_t bytes = std::max<size_t>(floats, 1) * sizeof(float);
  const size_t alignment = bytes >= kHugePage ? kHugePage : 64;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) {
    throw Error("cannot allocate {} for the model; lower train.batch_size or narrow its layers", format_bytes(bytes));
  }
  // Only a hint: walking down a column touches a small page for each row.
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<float*>(memory), std::free};
}

}  // namespace cistern::nn::cpu
