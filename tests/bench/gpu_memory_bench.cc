// Does what an evaluator's GPU process does, scoring a few batches of `reference` on cuda:0, and prints four sizes in
// MiB: the card's used memory before and while scoring, by NVML, then the plan and the budget.
// Run again and again, the first shows whether the last process left anything behind.
#include <cstdio>

#include "common/nn/cuda/survey.h"
#include "common/nn/devices.h"
#include "tests/bench/preset_step.h"

namespace cistern::nn {
namespace {

uint64_t used_bytes() {
  const cuda::Survey found = cuda::survey();
  const cuda::Gpu& gpu = cuda::usable_gpu(found, 0);
  if (!gpu.free_bytes) throw Error("NVML does not tell the free memory of cuda:0");
  return gpu.total_bytes - std::min(gpu.total_bytes, *gpu.free_bytes);
}

void run() {
  const uint64_t before = used_bytes();
  const Job job = preset("reference", "fp32");
  const PresetStep step(job);
  const auto model = make_model(job, Device{{0}});
  std::vector<float> logits(step.batch.rows);
  for (int batch = 0; batch < 4; ++batch) model->score(step.batch, {step.rows, step.weights}, logits);
  fmt::print("{} {} {} {}\n", before / kMiB, used_bytes() / kMiB, plan_gpu_memory(job).scoring_bytes / kMiB,
             job.evaluation.memory / kMiB);
}

}  // namespace
}  // namespace cistern::nn

int main() {
  try {
    cistern::nn::run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
