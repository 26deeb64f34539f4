#include "common/nn/backend.h"
#include "common/nn/cuda/gpu.h"
#include "common/nn/model.h"

namespace cistern::nn {

std::unique_ptr<Model> make_model(const Job& job, const Device& device) {
  if (device.cuda_indices.empty()) return make_model(job, make_cpu_backend(device.threads));
  return cuda::make_gpu_model(job, device);
}

}  // namespace cistern::nn
