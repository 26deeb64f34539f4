// Included once for each instruction set, after hwy/foreach_target.h.
#if defined(CISTERN_STORE_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CISTERN_STORE_LANES_INL_H
#undef CISTERN_STORE_LANES_INL_H
#else
#define CISTERN_STORE_LANES_INL_H
#endif

#include <hwy/highway.h>

#include "ps/store/optimizers/optimizer.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

/// Calls `step(d, at, w, g)` for each vector of a row, where `d` describes its lanes, `at` is its address, `w` holds
/// its weights and `g` their gradient with the weight decay. Stores the weights that `step` returns.
template <typename Step>
HWY_INLINE void update_weights(const Coefficients& coefficients, float* row, const float* gradient, Step step) {
  const size_t dim = coefficients.dim;
  const float weight_decay = coefficients.weight_decay;
  size_t done = 0;
  const auto cover = [&](auto d) HWY_ATTR {
    for (; done + Lanes(d) <= dim; done += Lanes(d)) {
      const auto w = LoadU(d, row + done);
      const auto g = MulAdd(Set(d, weight_decay), w, LoadU(d, gradient + done));
      StoreU(step(d, row + done, w, g), d, row + done);
    }
  };
  cover(ScalableTag<float>());
  cover(CappedTag<float, 4>());
  cover(CappedTag<float, 1>());
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
