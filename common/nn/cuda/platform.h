#pragma once

#include <cstddef>
#include <string>
#include <vector>

/// What the back end needs from the machine and the build, apart from the CUDA runtime. The emulation replaces it.
namespace cistern::nn::cuda {

/// The compute capabilities that the kernels were built for, oldest first. The oldest has PTX too.
std::vector<int> built_architectures();

/// A shared library that is loaded on first use and stays loaded, since NVIDIA's keep threads and exit handlers.
class Library {
 public:
  /// Throws Error, ending in `advice`, if `file` cannot be loaded.
  Library(const std::string& file, const std::string& advice);

  /// Throws Error if the library lacks the function.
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
