// torch.optim.SGD without momentum. No state.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/optimizers/sgd.cc"
#include <hwy/foreach_target.h>

#include "ps/store/optimizers/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

void sgd(const Coefficients& c, float* row, const float* gradient) {
  const float rate = c.terms[0];
  update_weights(c, row, gradient,
                 [&](auto d, float*, auto w, auto g) HWY_ATTR { return NegMulAdd(Set(d, rate), g, w); });
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(sgd);

Optimizer make_sgd(const TableSpec& spec) {
  return {.kernel = &HWY_DYNAMIC_DISPATCH(sgd),
          .dampable = false,
          .coefficients = [dim = spec.dim, decay = spec.optimizer.weight_decay](const Pace& pace) {
            return make_coefficients(dim, decay, pace.rate);
          }};
}

}  // namespace cistern::ps
#endif
