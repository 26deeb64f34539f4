// Device memory lies in pages that the host cannot touch, between pages that nothing can. It starts as NaN.
#include <fmt/core.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/common/nn/cuda/emulation/machine.h"

namespace cistern::emulation {
namespace {

constexpr int kFill = 0xff;
constexpr size_t kAlignment = 256;
const size_t kPage = sysconf(_SC_PAGESIZE);

// The allocation ends as near to the end of its pages as its alignment allows.
struct Pages {
  Pages(const char* memory, size_t bytes)
      : size(size_for(bytes)), start(const_cast<char*>(memory) + round_up(bytes, kAlignment) - size) {}
  static size_t size_for(size_t bytes) { return round_up(bytes + kAlignment, kPage); }

  size_t size;
  char* start;
};

__attribute__((no_sanitize("address"))) bool is_untouched(const char* start, const char* end) {
  unsigned char all = kFill;
  for (const char* at = start; at < end; ++at) all &= *at;
  return all == kFill;
}

char* map_pages(size_t bytes) {
  const size_t size = Pages::size_for(bytes);
  void* mapping = mmap(nullptr, size + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) misuse("the host has no memory left");
  char* start = static_cast<char*>(mapping) + kPage;
  char* memory = start + size - round_up(bytes, kAlignment);
  mprotect(start, size, PROT_READ | PROT_WRITE);
  std::memset(start, kFill, size);
  mprotect(start, size, PROT_NONE);
  ASAN_POISON_MEMORY_REGION(start, memory - start);
  ASAN_POISON_MEMORY_REGION(memory + bytes, start + size - (memory + bytes));
  return memory;
}

Allocation take_allocation(const void* memory, bool pinned, const char* function) {
  enter_device(function);
  const auto found = machine().allocations.find(static_cast<const char*>(memory));
  if (found == machine().allocations.end() || (found->second.device == kPinned) != pinned)
    misuse(fmt::format("{} got a stray pointer", function));
  const Allocation allocation = found->second;
  synchronize(pinned ? current_device() : allocation.device, function);
  machine().allocations.erase(found);
  return allocation;
}

uint64_t free_bytes() {
  const Device& device = machine().devices[current_device()];
  return machine().settings.memory - device.taken - device.usage.bytes;
}

}  // namespace

void set_open(int device, bool open) {
  if (std::exchange(machine().devices[device].open, open) == open) return;
  for (const auto& [memory, allocation] : machine().allocations) {
    if (allocation.device != device) continue;
    const Pages pages(memory, allocation.bytes);
    mprotect(pages.start, pages.size, open ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

void check_margins(int device) {
  for (const auto& [memory, allocation] : machine().allocations) {
    if (allocation.device != device) continue;
    if (!is_untouched(memory - kAlignment, memory) ||
        !is_untouched(memory + allocation.bytes, memory + round_up(allocation.bytes, kAlignment))) {
      misuse(fmt::format("a kernel wrote out of bounds, next to an allocation of {} bytes", allocation.bytes));
    }
  }
}

int owner_of(const void* start, size_t bytes, const char* user) {
  const auto* first = static_cast<const char*>(start);
  auto found = machine().allocations.upper_bound(first);
  if (found == machine().allocations.begin() ||
      first + bytes > std::prev(found)->first + std::prev(found)->second.bytes) {
    misuse(fmt::format(
        "{} uses memory that is neither on a device nor pinned: it is the host's, freed, or out of bounds", user));
  }
  return std::prev(found)->second.device;
}

}  // namespace cistern::emulation

using namespace cistern::emulation;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Call call;
  *free = free_bytes();
  *total = machine().settings.memory;
  return machine().devices[current_device()].usage.bytes == 0 ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Call call;
  if (const cudaError_t status = enter_device("cudaMalloc")) return status;
  if (fault_fires("allocation", ++machine().counts.allocations) || bytes > free_bytes())
    return cudaErrorMemoryAllocation;
  *memory = map_pages(bytes);
  machine().allocations[static_cast<char*>(*memory)] = {bytes, current_device()};
  account(current_device(), "allocate", static_cast<int64_t>(bytes));
  return cudaSuccess;
}

// The addresses are never used again, so that a stale pointer cannot work by luck.
cudaError_t cudaFree(void* memory) {
  const Call call;
  const Allocation allocation = take_allocation(memory, false, "cudaFree");
  const Pages pages(static_cast<char*>(memory), allocation.bytes);
  if (mmap(pages.start, pages.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    misuse("cannot unmap");
  account(allocation.device, "free", -static_cast<int64_t>(allocation.bytes));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  const Call call;
  if (const cudaError_t status = enter_device("cudaHostAlloc")) return status;
  if (posix_memalign(memory, kAlignment, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*memory, kFill, bytes);
  machine().allocations[static_cast<char*>(*memory)] = {bytes, kPinned};
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const Call call;
  take_allocation(memory, true, "cudaFreeHost");
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const Call call;
  const bool up = kind == cudaMemcpyHostToDevice;
  if (owner_of(up ? from : to, bytes, "a copy") != kPinned || owner_of(up ? to : from, bytes, "a copy") == kPinned) {
    misuse("a copy does not go in the direction that it names");
  }
  return enqueue(stream, {"a copy", {{to, bytes, true}, {from, bytes, false}}, [=] {
                            std::memcpy(to, from, bytes);
                            return true;
                          }});
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const Call call;
  return enqueue(stream, {"a memset", {{to, bytes, true}}, [=] {
                            std::memset(to, value, bytes);
                            return true;
                          }});
}
