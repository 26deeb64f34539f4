#pragma once

#include <cstddef>
#include <memory>

namespace cistern::nn::cpu {

/// Uninitialised, aligned to a cache line, and in huge pages if it is large. Throws Error.
std::shared_ptr<float> allocate_floats(size_t floats);

}  // namespace cistern::nn::cpu
