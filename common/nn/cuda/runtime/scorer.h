#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/nn/model.h"

namespace cistern::nn::cuda {

/// Model::score within `evaluation.memory`. It cuts a batch into as many rows as fit, and when memory runs out all the
/// same, it halves that number for good.
class Scorer {
 public:
  /// `job` must outlive it. Throws BadInput if not even one row fits.
  Scorer(const Job& job, Device device);

  void score(const data::Batch& batch, const Inputs& inputs, std::span<float> logits);

 private:
  void open();

  const Job& job_;
  const Device device_;
  uint32_t max_rows_;
  std::unique_ptr<Model> model_;
  data::Batch slice_;
  std::vector<float> slice_rows_;
};

}  // namespace cistern::nn::cuda
