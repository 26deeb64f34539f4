// What kernels and their launches use of CUDA C++, for the emulation.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#define __global__ inline
#define __device__

struct dim3 {
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}

  unsigned x, y, z;
};

// One emulated thread runs at a time.
inline dim3 threadIdx, blockIdx, blockDim;

float __shfl_xor_sync(unsigned mask, float value, int distance);
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline void atomicAdd(float* target, float value) { *target += value; }

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

namespace cistern::emulation {

/// `words` are the kernel's arguments, eight bytes at a time, among which its pointers are looked for.
cudaError_t launch(const cudaLaunchConfig_t& config, const std::vector<uintptr_t>& words, std::function<void()> thread);

#if __has_builtin(__builtin_clear_padding)
template <typename Argument>
void add_words(Argument argument, std::vector<uintptr_t>& words) {
  __builtin_clear_padding(&argument);
  for (size_t at = 0; at + sizeof(uintptr_t) <= sizeof argument; at += sizeof(uintptr_t)) {
    std::memcpy(&words.emplace_back(), reinterpret_cast<const char*>(&argument) + at, sizeof(uintptr_t));
  }
}
#else
// Padding could pass for a pointer, so only the arguments that are one are checked.
template <typename Argument>
void add_words(Argument argument, std::vector<uintptr_t>& words) {
  if constexpr (std::is_pointer_v<Argument>) words.push_back(reinterpret_cast<uintptr_t>(argument));
}
#endif

}  // namespace cistern::emulation

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  std::vector<uintptr_t> words;
  (cistern::emulation::add_words<Parameters>(arguments, words), ...);
  return cistern::emulation::launch(*config, words, [=] { kernel(arguments...); });
}
