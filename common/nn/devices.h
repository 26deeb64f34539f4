#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/job/job.h"

/// Choosing and checking GPUs. All of it works in a build without CUDA too, and none of it leaves a context on a GPU.
/// Whatever looks at a GPU starts the NVIDIA driver, so a process forked afterwards must exec before it uses one.
namespace cistern::nn {

/// A GPU that was asked for is absent, or this binary cannot use it.
class UnusableGpu : public BadInput {
 public:
  using BadInput::BadInput;
};

struct DeviceChoice {
  std::vector<int> cuda_indices;  ///< Empty: the CPU.
  std::string description;        ///< What was chosen and why, for the log.
};

/// Resolves `auto`, `cpu`, `cuda:0,1` or `best:N`, honouring CUDA_VISIBLE_DEVICES. Throws BadInput for other text,
/// and for a GPU that was asked for and is absent or unusable. `cpu` does not start the driver.
DeviceChoice choose_devices(const std::string& request);

/// What a process holds on one GPU, its context included, if no cell has more than one id and no id repeats.
struct MemoryPlan {
  uint64_t training_bytes = 0;  ///< For each GPU of a trainer.
  uint64_t scoring_bytes = 0;   ///< For an evaluator that scores `scoring_rows` at a time.
  uint32_t scoring_rows = 0;    ///< The most, up to a batch, that fit `evaluation.memory`. 0: not even one.
};

/// Looks at no GPU.
MemoryPlan plan_gpu_memory(const Job& job, uint32_t gpus_per_trainer = 1);

/// The memory plan of each of these GPUs, a line each, when the whole job is spread over them. Throws BadInput if one
/// lacks the job's precision, or if the job cannot fit; that message has the sizes and the largest batch that would.
std::string check_gpu_job(const Job& job, const std::vector<int>& cuda_indices);

enum class Severity { kOk, kWarning, kProblem };

struct Finding {
  Severity severity = Severity::kOk;
  std::string subject;  ///< Such as "driver" or "cuda:0".
  std::string text;
  std::string advice;  ///< What to do; "" if all is well.
};

/// Checks the build, the driver, the libraries and the limits, and runs a probe kernel on each of these GPUs, or on
/// all if none is named. A machine with no GPU gets a warning, unless one is named.
std::vector<Finding> diagnose_gpus(const std::vector<int>& cuda_indices = {}, bool needs_nccl = false);

/// A line for each finding, and one for its advice.
std::string to_text(const std::vector<Finding>& findings);

/// For a trainer, before its first step on these GPUs: logs the diagnosis's warnings, and throws its first problem.
/// That is BadInput unless a new process might do better, and so is a job that does not fit the trainer's budget.
void require_working_gpus(const Job& job, const std::vector<int>& cuda_indices);

/// Keeps every thread of this process, present and future, on those of its cores that are next to the GPU, so that
/// the memory which they touch first is too. Returns a sentence for the log, also where it could do nothing.
std::string bind_to_numa_node(int cuda_index);

}  // namespace cistern::nn
