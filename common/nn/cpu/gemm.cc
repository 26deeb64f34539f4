#include "common/nn/cpu/gemm.h"

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl.h>

#include <array>

#include "common/base/error.h"

namespace cistern::nn::cpu {
namespace {

static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP || DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ,
              "oneDNN must be built with OpenMP or without threads, so that it can be kept to one thread");

// oneDNN's own threads would spin, and would cut sums by their number. The setting is per thread. It is looked up at
// run time to reach the OpenMP library that oneDNN was linked with, whichever compiler builds this file.
void keep_to_this_thread() {
  if constexpr (DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP) {
    static const auto set_threads = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
    if (set_threads == nullptr) throw Error("oneDNN was built with OpenMP, but no OpenMP library is loaded");
    set_threads(1);
  }
}

}  // namespace

void gemm(const Matrix& a, Transpose a_form, const Matrix& b, const Sink& c) {
  keep_to_this_thread();
  const Matrix& out = c.matrix;
  const uint32_t depth = a_form == Transpose::kNo ? a.columns : a.rows;
  const dnnl_status_t status = dnnl_sgemm(static_cast<char>(a_form), 'N', out.rows, out.columns, depth, 1, a.data,
                                          a.stride, b.data, b.stride, c.add ? 1 : 0, out.data, out.stride);
  if (status != dnnl_success) {
    throw Error("oneDNN could not multiply {} x {} by {} x {}: status {}", out.rows, depth, depth, out.columns,
                static_cast<int>(status));
  }
}

void prepare_gemm() {
  constexpr uint32_t kSide = 2;  // A single row or column may take a way of its own.
  const std::array<float, size_t{kSide} * kSide> zeros{};
  std::array product = zeros;
  const Matrix factor = packed(zeros.data(), kSide, kSide);
  gemm(factor, Transpose::kNo, factor, {packed(product.data(), kSide, kSide)});
}

}  // namespace cistern::nn::cpu
