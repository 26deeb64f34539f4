#include "common/nn/cuda/runtime/gemm.h"

#include <cublasLt.h>

#include <type_traits>

#include "common/nn/cuda/platform.h"

// Declares a member that has the name and the type of the library's function.
#define CISTERN_FIND(name) decltype(::name)* const name = library_.find<decltype(::name)>(#name)

namespace cistern::nn::cuda {
namespace {

template <typename Handle>
using Descriptor = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType element_type(Precision precision) {
  return precision == Precision::kFp32 ? CUDA_R_32F : precision == Precision::kFp16 ? CUDA_R_16F : CUDA_R_16BF;
}

// The largest power of two, up to the 256 that cuBLASLt assumes unless told, on which every row starts.
uint32_t alignment_of(const Operand& operand) {
  const uint64_t row_bytes = operand.stride * (operand.precision == Precision::kFp32 ? 4 : 2);
  const uint64_t bits = reinterpret_cast<uintptr_t>(operand.data) | row_bytes | 256;
  return static_cast<uint32_t>(bits & (~bits + 1));
}

}  // namespace

class Gemm::Cublas {
 public:
  Cublas(Context& context, bool tf32) : context_(context), tf32_(tf32 && context.capability() >= 80) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "starting cuBLASLt");
    handle_ = context.own(handle, cublasLtDestroy);
    workspace_ = context.allocate(workspace_bytes_, "cuBLASLt's workspace");
  }

  // cuBLASLt is column-major, so it sees each matrix transposed and is asked for result^T = right^T left^T.
  // It keeps its own cache of heuristics, and a step that is replayed from a graph does not come here at all.
  void multiply(const Operand& left, Transpose left_form, const Operand& right, Transpose right_form, float alpha,
                const Sink& sink) {
    const Operand result{sink.matrix.data, sink.matrix.rows, sink.matrix.columns, sink.matrix.stride};
    const auto product = describe_product(right_form, left_form, left.precision);
    const auto a = describe(right);
    const auto b = describe(left);
    const auto c = describe(result);
    const auto preference = describe_preference(right, left, result);
    cublasLtMatmulHeuristicResult_t choice{};
    int choices = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle_.get(), product.get(), a.get(), b.get(), c.get(),
                                                           c.get(), preference.get(), 1, &choice, &choices);
    if (status == CUBLAS_STATUS_SUCCESS && choices == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
    const float beta = sink.add ? 1 : 0;
    if (status == CUBLAS_STATUS_SUCCESS) {
      status = cublasLtMatmul(handle_.get(), product.get(), &alpha, right.data, a.get(), left.data, b.get(), &beta,
                              result.data, c.get(), result.data, c.get(), &choice.algo, workspace_.get(),
                              workspace_bytes_, context_.compute());
    }
    if (status != CUBLAS_STATUS_SUCCESS) {
      check(status, fmt::format("multiplying matrices of {} x {} and {} x {}", left.rows, left.columns, right.rows,
                                right.columns));
    }
  }

 private:
  void check(cublasStatus_t status, std::string_view doing = "describing a matrix product") {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    if (status == CUBLAS_STATUS_ALLOC_FAILED) context_.check(cudaErrorMemoryAllocation, doing);
    // cuBLASLt may only have noticed that an earlier kernel killed the context.
    if (const cudaError_t cause = cudaStreamQuery(context_.copies()); cause != cudaErrorNotReady)
      context_.check(cause, doing);
    throw Error("cuda:{}: {} failed: {}; run cistern doctor", context_.index(), doing, cublasLtGetStatusName(status));
  }

  Descriptor<cublasLtMatrixLayout_t> describe(const Operand& operand) {
    cublasLtMatrixLayout_t layout = nullptr;
    check(cublasLtMatrixLayoutCreate(&layout, element_type(operand.precision), operand.columns, operand.rows,
                                     static_cast<int64_t>(operand.stride)));
    return {layout, cublasLtMatrixLayoutDestroy};
  }

  Descriptor<cublasLtMatmulDesc_t> describe_product(Transpose a, Transpose b, Precision precision) {
    const bool tf32 = tf32_ && precision == Precision::kFp32;
    cublasLtMatmulDesc_t product = nullptr;
    check(cublasLtMatmulDescCreate(&product, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Descriptor<cublasLtMatmulDesc_t> owned(product, cublasLtMatmulDescDestroy);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, Transpose form) {
      const int32_t value = form == Transpose::kYes ? CUBLAS_OP_T : CUBLAS_OP_N;
      check(cublasLtMatmulDescSetAttribute(product, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, a);
    set(CUBLASLT_MATMUL_DESC_TRANSB, b);
    return owned;
  }

  Descriptor<cublasLtMatmulPreference_t> describe_preference(const Operand& a, const Operand& b, const Operand& c) {
    cublasLtMatmulPreference_t preference = nullptr;
    check(cublasLtMatmulPreferenceCreate(&preference));
    Descriptor<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes_);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(a));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(b));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(c));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(c));
    return owned;
  }

  const Library library_{
      fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
      fmt::format("install cuBLAS for CUDA {}, or add its folder to LD_LIBRARY_PATH", CUBLAS_VER_MAJOR)};
  CISTERN_FIND(cublasLtCreate);
  CISTERN_FIND(cublasLtDestroy);
  CISTERN_FIND(cublasLtGetStatusName);
  CISTERN_FIND(cublasLtMatmul);
  CISTERN_FIND(cublasLtMatmulAlgoGetHeuristic);
  CISTERN_FIND(cublasLtMatmulDescCreate);
  CISTERN_FIND(cublasLtMatmulDescDestroy);
  CISTERN_FIND(cublasLtMatmulDescSetAttribute);
  CISTERN_FIND(cublasLtMatmulPreferenceCreate);
  CISTERN_FIND(cublasLtMatmulPreferenceDestroy);
  CISTERN_FIND(cublasLtMatmulPreferenceSetAttribute);
  CISTERN_FIND(cublasLtMatrixLayoutCreate);
  CISTERN_FIND(cublasLtMatrixLayoutDestroy);

  Context& context_;
  const bool tf32_;
  const uint64_t workspace_bytes_ = allowances().gemm_workspace;
  Owned<cublasLtContext> handle_;
  Owned<void> workspace_;
};

Gemm::Gemm(Context& context, bool tf32) : cublas_(std::make_unique<Cublas>(context, tf32)) {}

Gemm::~Gemm() = default;

void Gemm::multiply(const Operand& left, Transpose left_form, const Operand& right, Transpose right_form, float factor,
                    const Sink& result) {
  cublas_->multiply(left, left_form, right, right_form, factor, result);
}

}  // namespace cistern::nn::cuda
