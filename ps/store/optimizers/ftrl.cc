// FTRL-Proximal (McMahan et al., 2013), with z multiplied by the rate so that a rate of 0 is allowed. State: the sums
// of squared gradients, then z.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/optimizers/ftrl.cc"
#include <hwy/foreach_target.h>

#include "ps/store/optimizers/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

void ftrl(const Coefficients& c, float* row, const float* gradient) {
  const float rate = c.terms[0], l1 = c.terms[1], offset = c.terms[2];
  update_weights(c, row, gradient, [&](auto d, float* at, auto w, auto g) HWY_ATTR {
    const auto before = LoadU(d, at + c.dim);
    const auto squares = MulAdd(g, g, before);
    const auto root = Sqrt(squares);
    const auto z = NegMulAdd(Sub(root, Sqrt(before)), w, MulAdd(Set(d, rate), g, LoadU(d, at + 2 * c.dim)));
    StoreU(squares, d, at + c.dim);
    StoreU(z, d, at + 2 * c.dim);
    const auto divisor = Add(root, Set(d, offset));
    return IfThenElse(Gt(divisor, Zero(d)), Div(Sub(Min(Max(z, Set(d, -l1)), Set(d, l1)), z), divisor), w);
  });
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(ftrl);

Optimizer make_ftrl(const TableSpec& spec) {
  const double l1 = spec.optimizer.setting("l1");
  const double l2 = spec.optimizer.setting("l2");
  const double beta = spec.optimizer.setting("beta");
  std::vector<float> state(spec.dim, spec.optimizer.setting("initial_accumulator"));
  state.resize(2 * state.size());
  return {.kernel = &HWY_DYNAMIC_DISPATCH(ftrl),
          .initial_state = state,
          .coefficients = [=, dim = spec.dim, decay = spec.optimizer.weight_decay](const Pace& pace) {
            return make_coefficients(dim, decay, pace.rate, l1 * pace.rate, beta + l2 * pace.rate);
          }};
}

}  // namespace cistern::ps
#endif
