#include <sys/resource.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/nn/cuda/footprint.h"
#include "common/nn/cuda/survey.h"
#include "common/nn/devices.h"

namespace cistern::nn {
namespace {

using cuda::Gpu;
using cuda::Survey;

// A message says what is wrong, then after its last semicolon what to do.
Finding from_message(Severity severity, const std::string& subject, const std::string& message) {
  const size_t split = message.rfind("; ");
  if (split == std::string::npos) return {severity, subject, message, "check that nvidia-smi works"};
  return {severity, subject, message.substr(0, split), message.substr(split + 2)};
}

Finding check_build(const Survey& found) {
  std::vector<std::string> names(found.architectures.size());
  std::ranges::transform(found.architectures, names.begin(), cuda::capability_text);
  return {Severity::kOk, "runtime",
          fmt::format("CUDA {}, with code for compute capability {} and PTX for later cards",
                      cuda::version_text(found.runtime_version), join(names))};
}

// Machine code runs on later cards of the same generation.
bool has_machine_code(const Survey& found, const Gpu& gpu) {
  return std::ranges::any_of(found.architectures,
                             [&](int built) { return built / 10 == gpu.capability / 10 && built <= gpu.capability; });
}

// A strict check throws its problem.
void check_gpu(const Survey& found, int index, bool strict, std::vector<Finding>& findings) {
  const std::string subject = fmt::format("cuda:{}", index);
  try {
    const Gpu& gpu = cuda::usable_gpu(found, index);
    cuda::probe(index);
    const std::string free = gpu.free_bytes ? format_bytes(*gpu.free_bytes) + " free of " : "";
    findings.push_back({Severity::kOk, subject,
                        fmt::format("{}, compute capability {}, {}{}; the probe kernel and cuBLASLt work", gpu.name,
                                    cuda::capability_text(gpu.capability), free, format_bytes(gpu.total_bytes))});
    if (!has_machine_code(found, gpu)) {
      findings.push_back({Severity::kWarning, subject,
                          "the binary has no code for this card, so the driver compiles its PTX",
                          fmt::format("to start faster, build with -DCISTERN_CUDA_ARCHITECTURES={}", gpu.capability)});
    }
    if (!gpu.free_bytes) {
      findings.push_back({Severity::kWarning, subject,
                          "NVML does not tell its free memory, so --devices best:N cannot work",
                          "make the driver's libnvidia-ml.so.1 visible; in a container, add the capability `utility`"});
    } else if (*gpu.free_bytes < gpu.total_bytes / 2) {
      findings.push_back({Severity::kWarning, subject, "other processes hold most of its memory",
                          "nvidia-smi names them; --devices best:N takes the emptiest cards"});
    }
  } catch (const Error& error) {
    if (strict) throw;
    findings.push_back(from_message(Severity::kProblem, subject, error.what()));
  }
}

Finding check_nccl(bool needed) {
  try {
    return {Severity::kOk, "NCCL", "version " + cuda::nccl_version()};
  } catch (const Error& error) {
    return from_message(needed ? Severity::kProblem : Severity::kWarning, "NCCL", error.what());
  }
}

Finding at_least(const std::string& subject, uint64_t found, uint64_t wanted, const std::string& text,
                 const std::string& advice) {
  return found >= wanted ? Finding{Severity::kOk, subject, text} : Finding{Severity::kWarning, subject, text, advice};
}

rlimit limit_on(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit;
}

void check_group_limits(std::vector<Finding>& findings) {
  struct statvfs folder {};
  const uint64_t shared = statvfs("/dev/shm", &folder) == 0 ? uint64_t{folder.f_bavail} * folder.f_frsize : 0;
  findings.push_back(at_least("shared memory", shared, 512 * kMiB, format_bytes(shared) + " free in /dev/shm",
                              "NCCL groups may need more; in a container, use --shm-size=1g"));
  const rlim_t locked = limit_on(RLIMIT_MEMLOCK).rlim_cur;
  findings.push_back(
      at_least("locked memory", locked, kGiB, locked == RLIM_INFINITY ? "no limit" : "at most " + format_bytes(locked),
               "NCCL groups may need more; use ulimit -l unlimited, or --ulimit memlock=-1 in a container"));
}

Finding check_open_files() {
  const rlim_t files = limit_on(RLIMIT_NOFILE).rlim_cur;
  return at_least("open files", files, 1024, files == RLIM_INFINITY ? "no limit" : "at most " + format_count(files),
                  "sockets and checkpoints need more; raise it with ulimit -n 4096");
}

}  // namespace

std::vector<Finding> diagnose_gpus(const std::vector<int>& cuda_indices, bool needs_nccl) {
  const Survey found = cuda::survey();
  const bool named = !cuda_indices.empty();
  std::vector<Finding> findings;
  if (found.runtime_version != 0) findings.push_back(check_build(found));
  if (found.gpus.empty()) {
    findings.push_back(from_message(named ? Severity::kProblem : Severity::kWarning,
                                    found.runtime_version == 0 ? "runtime" : "driver", found.problem));
  } else {
    findings.push_back({Severity::kOk, "driver", "supports CUDA " + cuda::version_text(found.driver_version)});
    for (const int index : cuda_indices) check_gpu(found, index, false, findings);
    if (!named) {
      for (const Gpu& gpu : found.gpus) check_gpu(found, gpu.index, false, findings);
    }
    if (needs_nccl || !named) {
      findings.push_back(check_nccl(needs_nccl));
      check_group_limits(findings);
    }
  }
  findings.push_back(check_open_files());
  return findings;
}

std::string to_text(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    const char* word = finding.severity == Severity::kOk        ? "ok"
                       : finding.severity == Severity::kWarning ? "warning"
                                                                : "problem";
    text += fmt::format("{:<8} {}: {}\n", word, finding.subject, finding.text);
    if (!finding.advice.empty()) text += fmt::format("{:<8} -> {}\n", "", finding.advice);
  }
  return text;
}

void require_working_gpus(const Job& job, const std::vector<int>& cuda_indices) {
  if (cuda_indices.empty()) return;
  const Survey found = cuda::survey();
  std::vector<Finding> findings{check_open_files()};
  for (const int index : cuda_indices) {
    Gpu gpu = cuda::usable_gpu(found, index);
    gpu.free_bytes.reset();  // Just now, the job's own evaluator may hold it.
    cuda::require_precision(job.train.precision, gpu);
    cuda::require_training_fits(job, gpu, cuda_indices.size());
    check_gpu(found, index, true, findings);
  }
  if (cuda_indices.size() > 1) {
    log::info("a group of {} GPUs, with NCCL {}", cuda_indices.size(), cuda::nccl_version());
    check_group_limits(findings);
  }
  for (const Finding& finding : findings) {
    if (finding.severity != Severity::kOk) log::warning("{}: {}; {}", finding.subject, finding.text, finding.advice);
  }
}

}  // namespace cistern::nn
