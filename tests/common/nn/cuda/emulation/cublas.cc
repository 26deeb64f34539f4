// cuBLASLt's product of column-major matrices, with operands rounded as tensor cores round them.
#include <cublasLt.h>
#include <cuda_fp16.h>

#include <bit>
#include <cstring>

#include "tests/common/nn/cuda/emulation/machine.h"

struct cublasLtContext {
  int device;
};

struct cublasLtMatrixLayoutOpaque_t {
  size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  size_t bytes() const { return ((columns - 1) * leading + rows) * element_bytes(); }

  cudaDataType type;
  uint64_t rows;
  uint64_t columns;
  uint64_t leading;
};

struct cublasLtMatmulDescOpaque_t {
  bool tf32;
  int32_t forms[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
};

struct cublasLtMatmulPreferenceOpaque_t : cublasLtMatmulAlgo_t {};

using namespace cistern::emulation;

namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

struct Factor {
  uint64_t rows() const { return transposed ? layout.columns : layout.rows; }
  uint64_t columns() const { return transposed ? layout.rows : layout.columns; }

  // TF32 is truncated, which is the worse of what cuBLAS's kernels do.
  float element(size_t index) const {
    if (layout.type == CUDA_R_32F)
      return std::bit_cast<float>(static_cast<const uint32_t*>(data)[index] & (tf32 ? 0xffffe000U : ~0U));
    const uint16_t bits = static_cast<const uint16_t*>(data)[index];
    return layout.type == CUDA_R_16F ? __half2float({bits}) : std::bit_cast<float>(uint32_t{bits} << 16);
  }

  std::vector<float> dense() const {
    std::vector<float> values(layout.rows * layout.columns);
    for (size_t column = 0; column < layout.columns; ++column) {
      for (size_t row = 0; row < layout.rows; ++row) {
        values[transposed ? row * layout.columns + column : column * layout.rows + row] =
            element(column * layout.leading + row);
      }
    }
    return values;
  }

  const void* data;
  Layout layout;
  bool transposed;
  bool tf32;
};

void multiply(float alpha, const Factor& a, const Factor& b, float beta, float* result, uint64_t leading) {
  const std::vector<float> left = a.dense();
  const std::vector<float> right = b.dense();
  const size_t rows = a.rows();
  for (size_t column = 0; column < b.columns(); ++column) {
    std::vector<float> sums(rows);
    for (size_t inner = 0; inner < b.rows(); ++inner) {
      const float weight = right[column * b.rows() + inner];
#pragma omp simd
      for (size_t row = 0; row < rows; ++row) sums[row] += left[inner * rows + row] * weight;
    }
    float* out = result + column * leading;
    for (size_t row = 0; row < rows; ++row) out[row] = alpha * sums[row] + (beta == 0 ? 0 : beta * out[row]);
  }
}

void require(bool holds, const char* what) {
  if (!holds) misuse(std::string("cuBLASLt needs ") + what);
}

void require_aligned(const void* data, const Layout& layout, uint32_t alignment) {
  require((reinterpret_cast<uintptr_t>(data) | layout.leading * layout.element_bytes()) % alignment == 0,
          "the alignment that its heuristic was promised");
}

template <typename Value>
cublasStatus_t set(Value& target, const void* value, size_t bytes) {
  require(bytes == sizeof target, "an attribute of the documented size");
  std::memcpy(&target, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object>
cublasStatus_t create(Object** handle, const Object& object) {
  *handle = new Object(object);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object>
cublasStatus_t destroy(Object* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

const char* cublasLtGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {current_device()}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  require(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows), "a leading dimension of at least the rows");
  return create(layout, {type, rows, columns, static_cast<uint64_t>(leading)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType scale) {
  require(scale == CUDA_R_32F, "fp32 factors for fp32 sums");
  return create(product, {compute == CUBLAS_COMPUTE_32F_FAST_TF32});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(product->forms[attribute - CUBLASLT_MATMUL_DESC_TRANSA], value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference, {}); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(preference->workspace, value, bytes);
  return set(preference->alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const Call call;
  const bool needs_ampere = product->tf32 || a->type == CUDA_R_16BF;
  if (a->type != b->type || c->type != CUDA_R_32F || d->type != CUDA_R_32F ||
      (product->tf32 && a->type != CUDA_R_32F) || (needs_ampere && machine().settings.capability < 80)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  results->algo = *preference;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Call call;
  const Factor left{a, *a_layout, product->forms[0] == CUBLAS_OP_T, product->tf32};
  const Factor right{b, *b_layout, product->forms[1] == CUBLAS_OP_T, product->tf32};
  require(handle->device == current_device(), "a handle of the selected GPU");
  require(left.columns() == right.rows() && left.rows() == d_layout->rows && right.columns() == d_layout->columns,
          "shapes that agree");
  require(c == d && c_layout == d_layout, "C and D to be one matrix, in the emulation");
  require(workspace_bytes >= algorithm->workspace && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
          "the whole workspace, aligned to 256 bytes");
  require_aligned(a, *a_layout, algorithm->alignments[0]);
  require_aligned(b, *b_layout, algorithm->alignments[1]);
  require_aligned(c, *c_layout, algorithm->alignments[2]);
  require_aligned(d, *d_layout, algorithm->alignments[3]);
  const cudaError_t status = enqueue(stream, {"a matrix product",
                                              {{a, a_layout->bytes(), false},
                                               {b, b_layout->bytes(), false},
                                               {d, d_layout->bytes(), true},
                                               {workspace, workspace_bytes, true}},
                                              [=, alpha = *static_cast<const float*>(alpha),
                                               beta = *static_cast<const float*>(beta), leading = d_layout->leading] {
                                                multiply(alpha, left, right, beta, static_cast<float*>(d), leading);
                                                return true;
                                              }});
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const Exports& cistern::emulation::cublas_exports() {
  static const Exports exports = {CISTERN_EXPORT(cublasLtGetStatusName),
                                  CISTERN_EXPORT(cublasLtCreate),
                                  CISTERN_EXPORT(cublasLtDestroy),
                                  CISTERN_EXPORT(cublasLtMatrixLayoutCreate),
                                  CISTERN_EXPORT(cublasLtMatrixLayoutDestroy),
                                  CISTERN_EXPORT(cublasLtMatmulDescCreate),
                                  CISTERN_EXPORT(cublasLtMatmulDescDestroy),
                                  CISTERN_EXPORT(cublasLtMatmulDescSetAttribute),
                                  CISTERN_EXPORT(cublasLtMatmulPreferenceCreate),
                                  CISTERN_EXPORT(cublasLtMatmulPreferenceDestroy),
                                  CISTERN_EXPORT(cublasLtMatmulPreferenceSetAttribute),
                                  CISTERN_EXPORT(cublasLtMatmulAlgoGetHeuristic),
                                  CISTERN_EXPORT(cublasLtMatmul)};
  return exports;
}
