#pragma once

#include <functional>
#include <list>
#include <span>
#include <vector>

#include "common/nn/cuda/recorder.h"
#include "common/nn/cuda/runtime/context.h"

namespace cistern::nn::cuda {

/// Replays runs of operations that recur as CUDA graphs.
class GraphCache {
 public:
  explicit GraphCache(Context& context) : context_(context) {}

  /// Does what `queue` does to Context::compute for `operations`, which start at `position` in their step. The first
  /// time it just calls it, so that code is loaded outside a capture and a short batch costs no graph.
  void run(size_t position, std::span<const Operation> operations, const std::function<void()>& queue);

  /// For when `queue` would do something else for the same operations. Freeing device memory does this too.
  void clear() { entries_.clear(); }

 private:
  static constexpr size_t kMaxEntries = 64;

  struct Entry {
    size_t position;
    std::vector<Operation> operations;
    Owned<CUgraphExec_st> graph;
  };

  Owned<CUgraphExec_st> capture(const std::function<void()>& queue);

  Context& context_;
  uint64_t frees_ = 0;
  std::list<Entry> entries_;  ///< The last to be used is first.
};

}  // namespace cistern::nn::cuda
