#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/units.h"

/// What the back end needs from the machine and the build, apart from the CUDA runtime. The emulation replaces it.
namespace cistern::nn::cuda {

/// The compute capabilities that the kernels were built for, oldest first. The oldest has PTX too.
std::vector<int> built_architectures();

/// Device memory that a plan sets aside for what NVIDIA's libraries hold.
struct Allowances {
  uint64_t context = 0;         ///< With the code that is loaded into it, and the rounding of allocations.
  uint64_t gemm_workspace = 0;  ///< Allocated by the back end.
  uint64_t nccl = 0;            ///< For a member of a group.
};

/// The workspace is what cuBLAS recommends for Hopper. The others are estimates; the GPU bundle measures the context.
inline constexpr Allowances kNvidiaAllowances{.context = 768 * kMiB, .gemm_workspace = 32 * kMiB, .nccl = 512 * kMiB};

Allowances allowances();

/// A shared library that is loaded on first use and stays loaded, since NVIDIA's keep threads and exit handlers.
class Library {
 public:
  /// Throws BadInput, ending in `advice`, if `file` cannot be loaded.
  Library(const std::string& file, const std::string& advice);

  /// Throws BadInput if the library lacks the function.
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace cistern::nn::cuda
