#include "common/nn/cuda/runtime/kernels.cu"  // NOLINT(bugprone-suspicious-include)
