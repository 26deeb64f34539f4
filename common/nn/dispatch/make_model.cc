#include "common/nn/backend.h"
#include "common/nn/model.h"

namespace cistern::nn {

std::unique_ptr<Model> make_model(const Job& job, const Device& device) {
  return make_model(
      job, device.cuda_index < 0 ? make_cpu_backend(device.threads) : make_cuda_backend(job, device.cuda_index));
}

}  // namespace cistern::nn
