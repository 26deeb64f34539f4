#pragma once

#include "common/nn/cpu/gemm.h"

namespace cistern::nn::cpu {

/// Whether `a` has so many zeros, as ReLU and dropout leave, that `sparse_gemm` beats `gemm` for a result of so many
/// columns. It looks at a few rows.
bool is_worth_skipping_zeros(const Matrix& a, uint32_t result_columns);

/// As `gemm`, but the zeros of `a` cost nothing, and so do not pass on a NaN of `b`. Terms are summed in order.
/// It is fastest on a few hundred rows of `c` and all its columns.
void sparse_gemm(const Matrix& a, Transpose a_form, const Matrix& b, const Sink& c);

}  // namespace cistern::nn::cpu
