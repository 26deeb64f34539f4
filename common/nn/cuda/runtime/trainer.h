#pragma once

#include <memory>
#include <vector>

#include "common/base/thread_pool.h"
#include "common/nn/cuda/runtime/cuda_backend.h"
#include "common/nn/cuda/survey.h"

namespace cistern::nn::cuda {

/// Model::train on one GPU, or on several that divide each batch and give what one would.
class Trainer {
 public:
  /// How often a group forms again for one batch before it gives up.
  static constexpr int kMaxReforms = 2;

  /// Throws BadInput if the job does not fit.
  Trainer(const Job& job, const std::vector<Gpu>& gpus, const Device& device);

  double train(const data::Batch& batch, const Inputs& inputs, uint64_t seed, const Gradients& gradients);

 private:
  struct Member {
    std::unique_ptr<Model> model;
    CudaBackend* backend = nullptr;
    data::Batch slice;
    double loss = 0;
  };

  double train_together(const data::Batch& batch, const Inputs& inputs, uint64_t seed, const Gradients& gradients);

  const Device device_;
  const uint32_t max_rows_;
  float loss_factor_ = 1;
  std::vector<Member> members_;
  ThreadPool threads_;
  std::unique_ptr<Team> team_;
};

}  // namespace cistern::nn::cuda
