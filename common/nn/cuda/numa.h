#pragma once

#include <string>

namespace cistern::nn::cuda {

/// bind_to_numa_node, for the device whose folder in sysfs is `folder`. Returns the end of a sentence about it.
std::string bind_near(const std::string& folder);

}  // namespace cistern::nn::cuda
