#pragma once

#include "common/nn/operations.h"

namespace cistern::nn::cpu {

enum class Transpose : char { kNo = 'N', kYes = 'T' };

/// c = a b, or c += a b, on the calling thread alone.
void gemm(const Matrix& a, Transpose a_form, const Matrix& b, Transpose b_form, const Sink& c);

}  // namespace cistern::nn::cpu
