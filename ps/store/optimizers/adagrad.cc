// torch.optim.Adagrad. State: the sum of squared gradients for each weight.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/optimizers/adagrad.cc"
#include <hwy/foreach_target.h>

#include "ps/store/optimizers/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

void adagrad(const Coefficients& c, float* row, const float* gradient) {
  const float rate = c.terms[0], epsilon = c.terms[1];
  update_weights(c, row, gradient, [&](auto d, float* at, auto w, auto g) HWY_ATTR {
    const auto squares = MulAdd(g, g, LoadU(d, at + c.dim));
    StoreU(squares, d, at + c.dim);
    return NegMulAdd(Set(d, rate), Div(g, Add(Sqrt(squares), Set(d, epsilon))), w);
  });
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(adagrad);

Optimizer make_adagrad(const TableSpec& spec) {
  const double epsilon = spec.optimizer.setting("epsilon");
  return {.kernel = &HWY_DYNAMIC_DISPATCH(adagrad),
          .initial_state = std::vector<float>(spec.dim, spec.optimizer.setting("initial_accumulator")),
          .coefficients = [epsilon, dim = spec.dim, decay = spec.optimizer.weight_decay](const Pace& pace) {
            return make_coefficients(dim, decay, pace.rate, epsilon);
          }};
}

}  // namespace cistern::ps
#endif
