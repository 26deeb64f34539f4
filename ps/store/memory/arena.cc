#include "ps/store/memory/arena.h"

#include <sys/mman.h>

#include <algorithm>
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
  if (populating_.valid()) populating_.wait();
  for (void* region : regions_) ::munmap(region, kMappedBytes);
}

std::byte* Arena::take() {
  const std::lock_guard lock(mutex_);
  if (auto& spare = idle_.empty() ? released_ : idle_; !spare.empty()) {
    std::byte* slab = spare.back();
    spare.pop_back();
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
  populate_ahead();
  return std::exchange(next_, next_ + kSlabBytes);
}

// Clearing a fresh huge page takes a millisecond or more, which a push would otherwise wait for.
void Arena::populate_ahead() {
  constexpr size_t kStepBytes = 2 * kHugePageBytes;
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE; before Linux 5.14 the call just fails.
  const auto left = static_cast<size_t>(end_ - next_);
  if (touched_slabs_ * kSlabBytes < 4 * kStepBytes || left % kStepBytes >= kSlabBytes || left < 2 * kStepBytes) return;
  // Replacing a future waits for it.
  if (populating_.valid() && populating_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  populating_ = std::async(std::launch::async, [from = end_ - left / kStepBytes * kStepBytes + kStepBytes] {
    ::madvise(from, kStepBytes, kPopulateWrite);
  });
}

void Arena::give_back(std::byte* slab) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(slab);
}

bool Arena::release_idle() {
  constexpr size_t kSlabsPerCall = 256;
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return false;
  const auto first = idle_.end() - static_cast<ptrdiff_t>(std::min(kSlabsPerCall, idle_.size()));
  // Neighbours go in one call, so that whole huge pages are not split first.
  std::sort(first, idle_.end());
  for (auto run = first; run != idle_.end();) {
    auto end = run + 1;
    while (end != idle_.end() && *end == *(end - 1) + kSlabBytes) ++end;
    ::madvise(*run, (end - run) * kSlabBytes, MADV_DONTNEED);
    run = end;
  }
  released_.insert(released_.end(), first, idle_.end());
  idle_.erase(first, idle_.end());
  return true;
}

size_t Arena::resident_bytes() const {
  const std::lock_guard lock(mutex_);
  return (touched_slabs_ - released_.size()) * kSlabBytes;
}

}  // namespace cistern::ps
