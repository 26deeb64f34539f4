// Streams, events and graphs.
#include <fmt/core.h>

#include <algorithm>

#include "tests/common/nn/cuda/emulation/machine.h"

struct CUevent_st {
  int device = 0;
  cistern::emulation::VectorClock after;
};

struct CUgraphExec_st : CUgraph_st {};

namespace cistern::emulation {
namespace {

thread_local bool capturing = false;

bool conflict(const Access& one, const Access& other) {
  const auto first = reinterpret_cast<uintptr_t>(one.start);
  const auto second = reinterpret_cast<uintptr_t>(other.start);
  return (one.writes || other.writes) && first < second + other.bytes && second < first + one.bytes;
}

// What has run already was waited for by the host, so only pending Work can be unordered.
void check_order(cudaStream_t stream, const Work& work) {
  for (const auto& [id, other] : machine().streams) {
    if (other == stream) continue;
    for (uint64_t place = std::max(other->done, stream->after[id]); place < other->queued(); ++place) {
      const Work& earlier = other->pending[place - other->done];
      for (const Access& access : work.accesses) {
        if (std::ranges::any_of(earlier.accesses, [&](const Access& taken) { return conflict(access, taken); })) {
          misuse(fmt::format("missing stream wait: {} races with {} on another stream", work.name, earlier.name));
        }
      }
    }
  }
}

bool reach(const VectorClock& point) {
  return std::ranges::all_of(point, [](const auto& entry) { return advance(entry.first, entry.second); });
}

cudaError_t query(int device, const VectorClock& point) {
  const bool reached = reach(point);
  if (const cudaError_t failure = machine().devices[device].failure) return failure;
  return reached ? cudaSuccess : cudaErrorNotReady;
}

void require_no_capture(cudaStream_t stream, const char* function) {
  if (stream->capture) misuse(fmt::format("{} is not emulated within a capture", function));
}

}  // namespace

bool is_capturing() { return capturing; }

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (stream == nullptr) misuse(fmt::format("{} went to the default stream", work.name));
  if (stream->device != current_device())
    misuse(fmt::format("{} went to a stream of a GPU that is not selected", work.name));
  if (const cudaError_t failure = machine().devices[stream->device].failure) return failure;
  for (const Access& access : work.accesses) {
    const int owner = owner_of(access.start, access.bytes, work.name);
    if (owner != kPinned && owner != stream->device)
      misuse(fmt::format("{} uses the memory of another GPU", work.name));
  }
  if (stream->capture) {
    stream->capture->works.push_back(std::move(work));
  } else {
    check_order(stream, work);
    stream->pending.push_back(std::move(work));
  }
  return cudaSuccess;
}

bool advance(uint64_t stream_id, uint64_t count) {
  const auto found = machine().streams.find(stream_id);
  if (found == machine().streams.end()) return true;
  CUstream_st& stream = *found->second;
  for (; stream.done < count; ++stream.done) {
    set_open(stream.device, true);
    if (machine().devices[stream.device].failure == cudaSuccess && !stream.pending.front().run()) return false;
    stream.pending.pop_front();
  }
  return true;
}

void synchronize(int device, const char* function) {
  for (const auto& [id, stream] : machine().streams) {
    if (stream->device == device && !advance(id, stream->queued()))
      misuse(fmt::format("{} would hang, waiting for a collective", function));
  }
}

}  // namespace cistern::emulation

using namespace cistern::emulation;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const Call call;
  if (const cudaError_t status = enter_device("cudaStreamCreate")) return status;
  *stream = new CUstream_st{.id = ++machine().streams_made, .device = current_device()};
  machine().streams[(*stream)->id] = *stream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call;
  synchronize(stream->device, "cudaStreamDestroy");
  machine().streams.erase(stream->id);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call;
  require_no_capture(stream, "cudaStreamQuery");
  return query(stream->device, {{stream->id, stream->queued()}});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const Call call;
  if (const cudaError_t status = enter_device("cudaEventCreate")) return status;
  *event = new CUevent_st{current_device()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call;
  require_no_capture(stream, "cudaEventRecord");
  if (event->device != stream->device) misuse("an event was recorded on another GPU than its own");
  event->after = stream->after;
  event->after[stream->id] = stream->queued();
  return machine().devices[stream->device].failure;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Call call;
  require_no_capture(stream, "cudaStreamWaitEvent");
  for (const auto& [id, count] : event->after) stream->after[id] = std::max(stream->after[id], count);
  return enqueue(stream, {"a wait", {}, [point = event->after] { return reach(point); }});
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call;
  if (capturing) misuse("cudaEventQuery was called while this thread captures a graph");
  return query(event->device, event->after);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const Call call;
  if (const cudaError_t status = enter_device("cudaStreamBeginCapture")) return status;
  stream->capture = std::make_unique<CUgraph_st>();
  capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Call call;
  if (!capturing || !stream->capture) misuse("a capture was ended that this thread did not begin");
  capturing = false;
  *graph = stream->capture.release();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Call call;
  ++machine().counts.graph_launches;
  for (const Work& work : executable->works) {
    if (const cudaError_t status = enqueue(stream, work)) return status;
  }
  return cudaSuccess;
}
