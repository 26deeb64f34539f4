// What a build without nvcc links in place of the CUDA back end.
#include "common/base/error.h"
#include "common/nn/backend.h"
#include "common/nn/cuda/survey.h"

namespace cistern::nn {
namespace {

constexpr const char* kAbsent = "this binary was built without CUDA; put nvcc on PATH and build again";

}  // namespace

cuda::Survey cuda::survey() { return {.problem = kAbsent}; }

std::unique_ptr<Backend> make_cuda_backend(const Job& /*job*/, int index) {
  throw BadInput("cannot use cuda:{}: {}", index, kAbsent);
}

}  // namespace cistern::nn
