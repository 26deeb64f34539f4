#include "common/nn/cuda/platform.h"

#include <dlfcn.h>

#include "common/base/error.h"

namespace cistern::nn::cuda {

std::vector<int> built_architectures() { return {CISTERN_CUDA_ARCHITECTURES}; }

Allowances allowances() { return kNvidiaAllowances; }

Library::Library(const std::string& file, const std::string& advice)
    : file_(file), handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  // A toolkit is often installed where the loader does not look.
  handle_ = dlopen((CISTERN_CUDA_LIBRARIES "/" + file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) throw BadInput("cannot load {} ({}); {}", file, reason, advice);
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw BadInput("{} has no function {}; install a newer version", file_, name);
  return address;
}

}  // namespace cistern::nn::cuda
