#pragma once

#include <span>
#include <vector>

#include "common/base/thread_pool.h"
#include "common/nn/cuda/footprint.h"
#include "common/nn/cuda/loss_scale.h"
#include "common/nn/cuda/runtime/buffers.h"
#include "common/nn/cuda/runtime/graph_cache.h"
#include "common/nn/cuda/runtime/launcher.h"

namespace cistern::nn::cuda {

/// Records a step, and runs all of it in `finish`, on two streams:
///
///     copies:   ids, rows | weights |                       | dense gradients | row gradients
///     compute:            | gather  | the rest, as a graph  | scatter         |
///
/// In a group, each member copies only its part of the rows, the weights and their gradients, and NCCL does the rest.
class CudaBackend final : public Recorder {
 public:
  explicit CudaBackend(const BackendOptions& options);

  /// Grows the buffers to this size; a step that needs no more allocates nothing. Not within a step.
  void reserve(const Footprint& footprint);
  /// For the steps that follow. Their batch is the member's slice; their state is that of the whole batch.
  void set_share(const Share& share);
  /// Waits for what a failed step left queued. Throws Error if the GPU is beyond use.
  void drain();
  void select() { context_.select(); }

  std::shared_ptr<float> allocate(size_t floats) override;
  DeviceStep begin(const Step& step) override;
  double finish() override;

 private:
  struct SlotPlace {
    uint64_t offsets;
    uint64_t ids;
  };

  bool training() const { return step_.logits.empty(); }
  uint64_t place_slots();
  void upload_batch();
  void upload(StagedBuffer& buffer, std::span<const float> values);
  void compute(bool weights_uploaded);
  void zero(const StagedBuffer& buffer, uint64_t floats);
  void start_download(StagedBuffer& buffer, std::span<float> values);
  void collect();
  template <typename T>
  std::span<T> own_part(std::span<T> values) const;

  const Precision precision_;
  Context context_;
  ThreadPool workers_;
  Gemm gemm_;
  GrowingBuffer progress_{context_, "the step's progress", true};
  GrowingBuffer scratch_{context_, "scratch memory"};
  StagedBuffer batch_{context_, workers_, "the batch"};
  StagedBuffer lookups_{context_, workers_, "the lookups"};
  StagedBuffer rows_{context_, workers_, "embedding rows"};
  StagedBuffer weights_{context_, workers_, "dense weights"};
  StagedBuffer row_gradients_{context_, workers_, "row gradients"};
  StagedBuffer weight_gradients_{context_, workers_, "dense gradients"};
  StagedBuffer results_{context_, workers_, "results"};
  GraphCache graphs_{context_};
  LossScale loss_scale_;
  Share share_;
  Step step_;
  Footprint needs_;
  std::vector<SlotPlace> slot_places_;
};

}  // namespace cistern::nn::cuda
