#include "common/data/signed_log.h"

#include "common/base/units.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/data/signed_log.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cistern::data::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void signed_log_lanes(std::vector<float>& values) {
  const hn::CappedTag<float, 8> tag;
  const size_t count = values.size();
  values.resize(round_up(count, hn::Lanes(tag)));
  for (size_t at = 0; at < count; at += hn::Lanes(tag)) {
    const auto value = hn::LoadU(tag, values.data() + at);
    hn::StoreU(hn::CopySign(hn::Log1p(tag, hn::Abs(value)), value), tag, values.data() + at);
  }
  values.resize(count);
}

}  // namespace cistern::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::data {

HWY_EXPORT(signed_log_lanes);

void signed_log(std::vector<float>& values) { HWY_DYNAMIC_DISPATCH(signed_log_lanes)(values); }

}  // namespace cistern::data
#endif
