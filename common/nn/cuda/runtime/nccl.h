#pragma once

#include <cuda_runtime_api.h>

#include <climits>
#include <cstddef>

#include "common/nn/cuda/platform.h"

/// The part of NCCL 2's binary interface that groups use. It is declared here because NCCL is no part of the toolkit,
/// and a binary that was built without it must still be able to use it.
namespace cistern::nn::cuda::nccl {

struct Communicator;

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kInProgress = 7;
inline constexpr int kFloat32 = 7;
inline constexpr int kSum = 0;

/// 2.14, which brought non-blocking communicators.
inline constexpr int kOldestVersion = 21400;

struct UniqueId {
  char bytes[128];
};

/// ncclConfig_t as of 2.14. Later versions read its size and version, and take their defaults for the rest.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldestVersion;
  int blocking = 0;
  int unset = INT_MIN;
};

struct Api {
  const Library library{
      "libnccl.so.2",
      "cluster.gpus_per_trainer above 1 needs NCCL, so install it or add its folder to LD_LIBRARY_PATH"};

  template <typename Function>
  struct Entry {
    Entry(const Library& library, const char* name) : address(library.find<Function>(name)) {}
    operator Function*() const { return address; }
    Function* address;
  };

  const Entry<Result(int*)> get_version{library, "ncclGetVersion"};
  const Entry<Result(UniqueId*)> get_unique_id{library, "ncclGetUniqueId"};
  const Entry<const char*(Result)> get_error_string{library, "ncclGetErrorString"};
  const Entry<Result(Communicator**, int ranks, UniqueId, int rank, Config*)> init_rank{library,
                                                                                        "ncclCommInitRankConfig"};
  const Entry<Result(Communicator*, Result*)> get_async_error{library, "ncclCommGetAsyncError"};
  const Entry<Result(Communicator*)> abort{library, "ncclCommAbort"};
  const Entry<Result(const void*, void*, size_t, int type, Communicator*, cudaStream_t)> all_gather{library,
                                                                                                    "ncclAllGather"};
  const Entry<Result(const void*, void*, size_t, int type, int op, Communicator*, cudaStream_t)> all_reduce{
      library, "ncclAllReduce"};
  const Entry<Result(const void*, void*, size_t, int type, int op, Communicator*, cudaStream_t)> reduce_scatter{
      library, "ncclReduceScatter"};
};

}  // namespace cistern::nn::cuda::nccl
