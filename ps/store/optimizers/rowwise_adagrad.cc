// Adagrad with one sum for the whole row, which grows by the mean squared gradient. State: that sum.
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/optimizers/rowwise_adagrad.cc"
#include <hwy/foreach_target.h>

#include "ps/store/optimizers/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

void rowwise_adagrad(const Coefficients& c, float* row, const float* gradient) {
  const float rate = c.terms[0], epsilon = c.terms[1];
  float squares = 0;
  update_weights(c, row, gradient, [&](auto d, float*, auto w, auto g) HWY_ATTR {
    squares += GetLane(SumOfLanes(d, Mul(g, g)));
    return w;
  });
  row[c.dim] += squares / static_cast<float>(c.dim);
  const float step = rate / (std::sqrt(row[c.dim]) + epsilon);
  update_weights(c, row, gradient,
                 [&](auto d, float*, auto w, auto g) HWY_ATTR { return NegMulAdd(Set(d, step), g, w); });
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(rowwise_adagrad);

Optimizer make_rowwise_adagrad(const TableSpec& spec) {
  const double epsilon = spec.optimizer.setting("epsilon");
  return {.kernel = &HWY_DYNAMIC_DISPATCH(rowwise_adagrad),
          .initial_state = {static_cast<float>(spec.optimizer.setting("initial_accumulator"))},
          .coefficients = [epsilon, dim = spec.dim, decay = spec.optimizer.weight_decay](const Pace& pace) {
            return make_coefficients(dim, decay, pace.rate, epsilon);
          }};
}

}  // namespace cistern::ps
#endif
