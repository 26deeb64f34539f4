#pragma once

#include <cstdint>
#include <limits>
#include <memory>

#include "common/base/error.h"
#include "common/nn/backend.h"
#include "common/nn/model.h"

/// The ways into the CUDA back end. No CUDA header is needed to use them.
namespace cistern::nn::cuda {

/// A budget or the card is full. The GPU stays usable.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

struct BackendOptions {
  int index = 0;
  Precision precision = Precision::kFp32;
  bool tf32 = true;  ///< For fp32 products, where the card has it.
  size_t threads = 1;
  Duration deadline = Device().deadline;
  uint64_t budget = std::numeric_limits<uint64_t>::max();  ///< For its allocations, without the context.
};

/// A back end with no memory plan: its buffers grow as steps need them.
std::unique_ptr<Backend> make_backend(const BackendOptions& options);

/// Throws BadInput if a GPU is absent, or lacks the job's precision.
std::unique_ptr<Model> make_gpu_model(const Job& job, const Device& device);

}  // namespace cistern::nn::cuda
