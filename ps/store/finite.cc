#include "ps/store/store.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/finite.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

// x - x is 0 for a finite x and NaN for any other.
bool are_finite(const float* values, size_t count) {
  const ScalableTag<float> d;
  auto bits = Zero(d);
  size_t done = 0;
  for (; done + Lanes(d) <= count; done += Lanes(d)) {
    const auto x = LoadU(d, values + done);
    bits = Or(bits, Sub(x, x));
  }
  bool finite = AllTrue(d, Eq(bits, Zero(d)));
  for (; done < count; ++done) finite &= __builtin_isfinite(values[done]) != 0;
  return finite;
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(are_finite);

bool all_finite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(are_finite)(values.data(), values.size());
}

}  // namespace cistern::ps
#endif
