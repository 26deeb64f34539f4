#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/thread_pool.h"
#include "common/nn/cuda/runtime/nccl.h"

namespace cistern::nn::cuda {

/// A collective failed or hung. The same GPUs may be able to form a new Team.
class TeamFailure : public Error {
 public:
  using Error::Error;
};

/// One generation of a group's non-blocking NCCL communicators, one for each member's thread.
class Team {
 public:
  /// Throws Error if NCCL cannot be loaded.
  Team(const std::vector<int>& cuda_indices, Duration deadline);
  ~Team();

  uint32_t size() const { return static_cast<uint32_t>(members_.size()); }

  /// Runs `work(rank)` on the workers after the first, while the caller watches. If a member throws or the deadline
  /// passes, it aborts the communicators, which frees the others, and throws that first failure. The team is then
  /// spent.
  void together(ThreadPool& workers, const std::function<void(uint32_t rank)>& work);

  /// What follows is for `work`, with the member's GPU selected. All members make the same calls in the same order.
  void join(uint32_t rank);
  /// In place, on `size()` parts of `part` floats, of which a member owns the one at its rank.
  void all_gather(uint32_t rank, float* parts, size_t part, cudaStream_t stream);
  void reduce_scatter(uint32_t rank, float* parts, size_t part, cudaStream_t stream);
  void all_reduce(uint32_t rank, float* values, size_t count, cudaStream_t stream);
  /// Throws if any member has failed. To be called while waiting for a stream.
  void watch(uint32_t rank);

 private:
  struct Member {
    int index = 0;
    std::mutex calling;  ///< NCCL allows one thread at a time on a communicator.
    nccl::Communicator* communicator = nullptr;
    bool working = false;
    uint64_t meetings = 0;
  };
  using Call = std::function<nccl::Result(nccl::Communicator*&)>;

  void collective(uint32_t rank, const char* name, const Call& call);
  bool attempt(uint32_t rank, const char* name, const Call& call);
  bool settled(uint32_t rank, const char* name);
  void meet(uint32_t rank);
  void supervise();
  void fail(std::exception_ptr failure);
  bool abort();

  const nccl::Api nccl_;
  const Duration deadline_;
  nccl::UniqueId id_{};
  std::deque<Member> members_;
  std::mutex mutex_;  ///< For `working`, `meetings` and the failure.
  std::condition_variable changed_;
  std::exception_ptr failure_;
};

}  // namespace cistern::nn::cuda
