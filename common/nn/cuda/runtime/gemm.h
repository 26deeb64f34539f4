#pragma once

#include <memory>

#include "common/nn/cuda/layout.h"
#include "common/nn/cuda/runtime/context.h"

namespace cistern::nn::cuda {

enum class Transpose { kNo, kYes };

/// Matrix products through cuBLASLt, which is loaded here. They always accumulate in fp32.
class Gemm {
 public:
  Gemm(Context& context, bool tf32);
  ~Gemm();

  /// Queues result = factor * left right on Context::compute. Both operands have one precision.
  void multiply(const Operand& left, Transpose left_form, const Operand& right, Transpose right_form, float factor,
                const Sink& result);

 private:
  class Cublas;
  std::unique_ptr<Cublas> cublas_;
};

}  // namespace cistern::nn::cuda
