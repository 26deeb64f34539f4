#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "tests/common/nn/cuda/emulation/emulation.h"

/// The emulation's insides. Everything here is used under one lock, which a Call holds.
namespace cistern::emulation {

inline constexpr uint64_t kContextBytes = kMiB;

/// Aborts the process.
[[noreturn]] void misuse(const std::string& what);

struct Device {
  int physical = 0;  ///< Its number before CUDA_VISIBLE_DEVICES.
  Usage usage;
  uint64_t taken = 0;
  cudaError_t failure = cudaSuccess;  ///< Sticky.
  bool open = false;                  ///< Whether its memory can be touched just now.
};

struct Allocation {
  size_t bytes = 0;
  int device = 0;  ///< kPinned for host memory.
};
inline constexpr int kPinned = -1;

struct Access {
  const void* start;
  size_t bytes;
  bool writes;
};

/// Something on a stream. It runs only when the host waits for it, so whoever fails to wait sees stale data.
struct Work {
  const char* name;
  std::vector<Access> accesses;
  std::function<bool()> run;  ///< Returns false if it is held up, and is then tried again.
};

/// For each stream, by its id, how many of its Works come before some point.
using VectorClock = std::map<uint64_t, uint64_t>;

struct Machine {
  Settings settings;
  std::string once_file;
  Counts counts;
  std::vector<Device> devices;
  std::map<const char*, Allocation> allocations;
  std::map<uint64_t, cudaStream_t> streams;
  uint64_t streams_made = 0;
};

Machine& machine();

/// Holds the lock for a call into the emulation, and afterwards takes device memory from the host's reach again.
class Call {
 public:
  Call();
  ~Call();

 private:
  std::unique_lock<std::mutex> lock_;
};

/// The calling thread's.
int current_device();
void select_device(int device);
/// For a call that is no stream operation. Returns the current device's sticky error.
cudaError_t enter_device(const char* function);

/// Whether the configured fault is `kind`, and due at this occurrence, counted from 1.
bool fault_fires(std::string_view kind, uint64_t occurrence);
/// Whether it is exactly this, or for missing_library a prefix of this.
bool fault_holds(std::string_view text);

void account(int device, const char* event, int64_t change);

// memory.cc
void set_open(int device, bool open);
/// Aborts if something has written next to one of the device's allocations.
void check_margins(int device);
/// The owner of all these bytes: a device, or kPinned. Aborts if they lie in no one allocation.
int owner_of(const void* start, size_t bytes, const char* user);

// streams.cc
/// Checks that the Work touches only memory that its GPU can reach and that no unordered Work touches.
cudaError_t enqueue(cudaStream_t stream, Work work);
/// Runs a stream's first `count` Works. Returns false if one is held up.
bool advance(uint64_t stream_id, uint64_t count);
/// What freeing memory does. Aborts if that could hang.
void synchronize(int device, const char* function);
bool is_capturing();

/// A library's functions by name.
using Exports = std::map<std::string_view, void*>;
const Exports& cublas_exports();
const Exports& nccl_exports();
#define CISTERN_EXPORT(name) \
  { #name, reinterpret_cast < void*>(&(name)) }

}  // namespace cistern::emulation

struct CUgraph_st {
  std::vector<cistern::emulation::Work> works;
};

struct CUstream_st {
  uint64_t queued() const { return done + pending.size(); }

  uint64_t id = 0;
  int device = 0;
  uint64_t done = 0;
  std::deque<cistern::emulation::Work> pending;
  cistern::emulation::VectorClock after;  ///< What its next Work has waited for.
  std::unique_ptr<CUgraph_st> capture;
};
