#include <algorithm>
#include <optional>
#include <thread>

#include "common/nn/cuda/gpu.h"
#include "common/nn/cuda/runtime/scorer.h"
#include "common/nn/cuda/runtime/trainer.h"

namespace cistern::nn::cuda {
namespace {

// Training and scoring have budgets of their own, and each takes its memory when first used.
class GpuModel final : public Model {
 public:
  GpuModel(Job job, Device device) : job_(std::move(job)), device_(std::move(device)) {
    plan_model(job_);
    const Survey found = survey();
    for (const int index : device_.cuda_indices) {
      if (std::ranges::count(device_.cuda_indices, index) > 1) throw BadInput("a group names cuda:{} twice", index);
      Gpu& gpu = gpus_.emplace_back(usable_gpu(found, index));
      require_precision(job_.train.precision, gpu);
      gpu.free_bytes.reset();  // It will have changed by the first step.
    }
  }

  double train(const data::Batch& batch, const Inputs& inputs, uint64_t seed, const Gradients& gradients) override {
    if (trainer_) return trainer_->train(batch, inputs, seed, gradients);
    // An evaluator that had the card to itself takes a moment to exit.
    const Time give_up = Clock::now() + (job_.evaluation.exclusive ? device_.deadline : Duration());
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      try {
        return trainer_.emplace(job_, gpus_, device_).train(batch, inputs, seed, gradients);
      } catch (const OutOfMemory&) {
        trainer_.reset();
        if (Clock::now() >= give_up) throw;
      }
    }
  }

  void score(const data::Batch& batch, const Inputs& inputs, std::span<float> logits) override {
    if (!scorer_) scorer_.emplace(job_, device_);
    scorer_->score(batch, inputs, logits);
  }

  void release_memory() override {
    trainer_.reset();
    scorer_.reset();
  }

 private:
  const Job job_;
  const Device device_;
  std::vector<Gpu> gpus_;
  std::optional<Trainer> trainer_;
  std::optional<Scorer> scorer_;
};

}  // namespace

std::unique_ptr<Model> make_gpu_model(const Job& job, const Device& device) {
  return std::make_unique<GpuModel>(job, device);
}

}  // namespace cistern::nn::cuda
