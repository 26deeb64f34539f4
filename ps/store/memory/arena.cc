#include "ps/store/memory/arena.h"

#include <sys/mman.h>

#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"

namespace cistern::ps {
namespace {

constexpr size_t kHugePageBytes = 2 * kMiB;
constexpr size_t kRegionBytes = 64 * kMiB;
constexpr size_t kMappedBytes = kRegionBytes + kHugePageBytes;

}  // namespace

Arena::~Arena() {
  for (void* region : regions_) ::munmap(region, kMappedBytes);
}

std::byte* Arena::take() {
  const std::lock_guard lock(mutex_);
  if (!idle_.empty()) {
    std::byte* slab = idle_.back();
    idle_.pop_back();
    return slab;
  }
  if (next_ == end_) {
    void* region = ::mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) {
      throw Error("cannot get memory for rows: {}; lower cluster.server_memory", last_system_error());
    }
    regions_.push_back(region);
    next_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(region), kHugePageBytes));
    end_ = next_ + kRegionBytes;
    ::madvise(next_, kRegionBytes, MADV_HUGEPAGE);  // Only speed depends on it.
  }
  ++touched_slabs_;
  return std::exchange(next_, next_ + kSlabBytes);
}

void Arena::give_back(std::byte* slab) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(slab);
}

size_t Arena::resident_bytes() const {
  const std::lock_guard lock(mutex_);
  return touched_slabs_ * kSlabBytes;
}

}  // namespace cistern::ps
