#pragma once

#include <string>
#include <vector>

namespace cistern::nn {

struct DeviceChoice {
  std::vector<int> cuda_indices;  ///< Empty: the CPU.
  std::string description;        ///< What was chosen and why, for the log.
};

/// Resolves `auto`, `cpu`, `cuda:0,1` or `best:N`, honouring CUDA_VISIBLE_DEVICES and leaving no context on a GPU.
/// Throws BadInput for other text, and for a GPU that was asked for and is absent or unusable. Unless the request is
/// `cpu` it starts the NVIDIA driver, so a process forked afterwards must exec before it uses a GPU.
DeviceChoice choose_devices(const std::string& request);

}  // namespace cistern::nn
