#include "common/nn/cuda/runtime/graph_cache.h"

#include <algorithm>
#include <utility>

namespace cistern::nn::cuda {

void GraphCache::run(size_t position, std::span<const Operation> operations, const std::function<void()>& queue) {
  if (std::exchange(frees_, context_.frees()) != context_.frees()) clear();
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.position == position && std::ranges::equal(entry.operations, operations);
  });
  if (found == entries_.end()) {
    if (entries_.size() == kMaxEntries) entries_.pop_back();
    entries_.push_front({position, {operations.begin(), operations.end()}, {}});
    return queue();
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->graph) found->graph = capture(queue);
  context_.check(cudaGraphLaunch(found->graph.get(), context_.compute()), "launching a CUDA graph");
}

// The default mode of capture would forbid allocations in every other thread too.
Owned<CUgraphExec_st> GraphCache::capture(const std::function<void()>& queue) {
  constexpr const char* kDoing = "capturing a CUDA graph";
  context_.check(cudaStreamBeginCapture(context_.compute(), cudaStreamCaptureModeThreadLocal), kDoing);
  std::exception_ptr failure;
  try {
    queue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(context_.compute(), &captured);
  const Owned<CUgraph_st> graph = context_.own(captured, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  context_.check(status, kDoing);
  cudaGraphExec_t executable = nullptr;
  context_.check(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0), kDoing);
  return context_.own(executable, cudaGraphExecDestroy);
}

}  // namespace cistern::nn::cuda
