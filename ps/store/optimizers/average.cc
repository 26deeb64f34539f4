// A moving average of what is pushed, with the rate as the weight of the newest observation. No state.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/optimizers/average.cc"
#include <hwy/foreach_target.h>

#include "ps/store/optimizers/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

void average(const Coefficients& c, float* row, const float* gradient) {
  const float rate = c.terms[0];
  update_weights(c, row, gradient, [&](auto d, float*, auto w, auto g) HWY_ATTR {
    return MulAdd(Set(d, rate), g, Mul(Set(d, 1 - rate), w));
  });
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(average);

Optimizer make_average(const TableSpec& spec) {
  return {.kernel = &HWY_DYNAMIC_DISPATCH(average),
          .dampable = false,
          .coefficients = [dim = spec.dim](const Pace& pace) { return make_coefficients(dim, 0, pace.rate); }};
}

}  // namespace cistern::ps
#endif
