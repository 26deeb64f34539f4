#include "tests/common/nn/suites/suites.h"

#include "common/nn/cuda/gpu.h"

// Without TF32, since the suites hold every back end to the tolerance of fp32.
CISTERN_INSTANTIATE_BACKEND_SUITES(Cuda, [](const cistern::Job& /*job*/) {
  return cistern::nn::cuda::make_backend({.tf32 = false});
});
