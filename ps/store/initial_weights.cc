// Word n of a row's SplitMix64 sequence gives weight 2n by its highest 24 bits, and weight 2n + 1 by bits 8 to 31.
#include <algorithm>

#include "common/base/hash.h"
#include "ps/store/table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ps/store/initial_weights.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cistern::ps::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
template <typename Words>
HWY_INLINE Words times(Words words, uint64_t factor) {
  const DFromV<Words> d;
#if HWY_TARGET <= HWY_AVX3
  return Mul(words, Set(d, factor));
#else
  const auto low_halves = [d](Words left, uint64_t right) HWY_ATTR {
    const Repartition<uint32_t, decltype(d)> halves;
    return MulEven(BitCast(halves, left), BitCast(halves, Set(d, right)));
  };
  const auto crossed = Add(low_halves(ShiftRight<32>(words), factor), low_halves(words, factor >> 32));
  return Add(low_halves(words, factor), ShiftLeft<32>(crossed));
#endif
}
#endif

// The product is exact in a double, so a fused multiply-add gives the same result.
void draw_weights(uint64_t state, double center, double scale, size_t count, float* weights) {
  size_t done = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const ScalableTag<uint64_t> words;
  const ScalableTag<int32_t> halves;
  const ScalableTag<double> doubles;
  const Rebind<int32_t, decltype(doubles)> some_halves;
  const Rebind<float, decltype(doubles)> floats;
  const auto store = [&](auto integers) HWY_ATTR {
    const auto values = MulAdd(PromoteTo(doubles, integers), Set(doubles, scale), Set(doubles, center));
    StoreU(DemoteTo(floats, values), floats, weights + done);
    done += Lanes(floats);
  };
  const auto steps = times(Iota(words, 1), kGoldenGamma);
  for (; done + Lanes(halves) <= count; state += Lanes(words) * kGoldenGamma) {
    auto bits = Add(Set(words, state), steps);
    bits = times(Xor(bits, ShiftRight<30>(bits)), 0xbf58476d1ce4e5b9ULL);
    bits = times(Xor(bits, ShiftRight<27>(bits)), 0x94d049bb133111ebULL);
    const auto integers = ShiftRight<8>(BitCast(halves, RotateRight<32>(Xor(bits, ShiftRight<31>(bits)))));
    store(LowerHalf(some_halves, integers));
    store(UpperHalf(some_halves, integers));
  }
#endif
  const auto weight = [&](uint64_t half) {
    return static_cast<float>(center + scale * static_cast<double>(static_cast<int32_t>(half) >> 8));
  };
  for (; done < count; done += 2) {
    const uint64_t bits = mix64(state += kGoldenGamma);
    weights[done] = weight(bits >> 32);
    if (done + 1 < count) weights[done + 1] = weight(bits);
  }
}

}  // namespace cistern::ps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::ps {

HWY_EXPORT(draw_weights);

void Table::initial_weights(Key key, float* weights) const {
  HWY_DYNAMIC_DISPATCH(draw_weights)
  (hash_combine(seed, key_hash(salt, key)), spec.init.center, spec.init.spread * 0x1p-23, spec.dim, weights);
}

}  // namespace cistern::ps
#endif
