// Runs a kernel's threads, a warp at a time. A lane gets a fiber of its own only once it waits at a shuffle.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>

#include "tests/common/nn/cuda/emulation/machine.h"

namespace cistern::emulation {
namespace {

using boost::context::fiber;

constexpr unsigned kLanes = 32;

struct LaneStack {
  static constexpr size_t kBytes = 64 * kKiB;

  boost::context::stack_context allocate() const {
    static auto* const stacks = new char[kLanes * kBytes];
    char* const top = stacks + (lane + 1) * kBytes;
    // The frames with which the last fiber ended never returned.
    ASAN_UNPOISON_MEMORY_REGION(top - 4 * kKiB, 4 * kKiB);
    boost::context::stack_context stack;
    stack.size = kBytes;
    stack.sp = top;
    return stack;
  }
  void deallocate(boost::context::stack_context& /*stack*/) const {}

  unsigned lane;
};

class Warp {
 public:
  Warp(unsigned first_thread, unsigned lanes, const std::function<void()>& thread)
      : first_thread_(first_thread), lanes_(lanes), thread_(thread) {}

  void run() {
    while (started_ < lanes_) {
      fiber waiting = fiber(std::allocator_arg, LaneStack{started_}, [this](fiber&& scheduler) {
                        scheduler_ = std::move(scheduler);
                        do {
                          enter(started_++);
                          thread_();
                        } while (started_ < lanes_);
                        return std::move(scheduler_);
                      }).resume();
      waiting_[lane_] = std::move(waiting);
    }
    while (const auto count =
               std::ranges::count_if(waiting_, [](const fiber& lane) { return static_cast<bool>(lane); })) {
      if (count != kLanes) misuse("only part of a warp reached a shuffle that names all its lanes");
      exchanged_ = offered_;
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        enter(lane);
        waiting_[lane] = std::move(waiting_[lane]).resume();
      }
    }
  }

  float shuffle_xor(float value, unsigned distance) {
    offered_[lane_] = value;
    scheduler_ = std::move(scheduler_).resume();
    return exchanged_.at(lane_ ^ distance);
  }

 private:
  void enter(unsigned lane) {
    lane_ = lane;
    const unsigned thread = first_thread_ + lane;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  }

  const unsigned first_thread_;
  const unsigned lanes_;
  const std::function<void()>& thread_;
  unsigned started_ = 0;
  unsigned lane_ = 0;
  fiber scheduler_;
  std::array<fiber, kLanes> waiting_;
  std::array<float, kLanes> offered_{};
  std::array<float, kLanes> exchanged_{};
};

Warp* running_warp = nullptr;

// Blocks go backwards, which code that counts on their order is unlikely to expect.
void run_grid(const dim3& blocks, const dim3& threads, const std::function<void()>& thread) {
  blockDim = threads;
  const unsigned size = threads.x * threads.y * threads.z;
  for (uint64_t block = uint64_t{blocks.x} * blocks.y * blocks.z; block-- > 0;) {
    blockIdx = dim3(block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y);
    for (unsigned first = 0; first < size; first += kLanes) {
      Warp warp(first, std::min(kLanes, size - first), thread);
      running_warp = &warp;
      warp.run();
      running_warp = nullptr;
    }
  }
}

bool is_valid(const dim3& blocks, const dim3& threads) {
  const uint64_t size = uint64_t{threads.x} * threads.y * threads.z;
  return size >= 1 && size <= 1024 && threads.z <= 64 && std::min({blocks.x, blocks.y, blocks.z}) >= 1 &&
         blocks.x < 1U << 31 && std::max(blocks.y, blocks.z) <= 65535;
}

// Whether a word is the address of mapped memory. Lower words are sizes, or AddressSanitizer's shadow.
bool is_pointer(uintptr_t word) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  if (word < uintptr_t{1} << 45 || word >= uintptr_t{1} << 48) return false;
  const auto above = machine().allocations.upper_bound(reinterpret_cast<const char*>(word));
  if (above != machine().allocations.begin() &&
      word < reinterpret_cast<uintptr_t>(std::prev(above)->first) + std::prev(above)->second.bytes)
    return true;
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(word / page * page), page, &resident) == 0;
}

}  // namespace

// For the order of streams, a kernel is taken to write where each of its pointers points.
cudaError_t launch(const cudaLaunchConfig_t& config, const std::vector<uintptr_t>& words,
                   std::function<void()> thread) {
  const Call call;
  if (!is_valid(config.gridDim, config.blockDim)) return cudaErrorInvalidConfiguration;
  if (machine().settings.capability < machine().settings.architectures.front()) return cudaErrorNoKernelImageForDevice;
  Work work{"a kernel", {}, [config, device = current_device(), thread = std::move(thread)] {
              if (fault_fires("illegal_address", ++machine().counts.kernels)) {
                machine().devices[device].failure = cudaErrorIllegalAddress;
              } else {
                run_grid(config.gridDim, config.blockDim, thread);
                check_margins(device);
              }
              return true;
            }};
  for (const uintptr_t word : words) {
    if (is_pointer(word)) work.accesses.push_back({reinterpret_cast<void*>(word), 1, true});
  }
  return enqueue(config.stream, std::move(work));
}

}  // namespace cistern::emulation

float __shfl_xor_sync(unsigned mask, float value, int distance) {
  if (mask != 0xffffffffU) cistern::emulation::misuse("only shuffles of a whole warp are emulated");
  return cistern::emulation::running_warp->shuffle_xor(value, distance);
}
