#pragma once

#include "common/nn/operations.h"

namespace cistern::nn::cpu {

enum class Transpose : char { kNo = 'N', kYes = 'T' };

/// c = a b, or c += a b, on the calling thread alone. `a_form` may put the transpose of `a` in its place.
void gemm(const Matrix& a, Transpose a_form, const Matrix& b, const Sink& c);

/// Has oneDNN generate its kernels now. That can take as long as a hundred small steps, and a trainer that paid for it
/// in its first would be taken for a straggler.
void prepare_gemm();

}  // namespace cistern::nn::cpu
