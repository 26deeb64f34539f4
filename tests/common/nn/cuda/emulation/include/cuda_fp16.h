// IEEE binary16, for the emulation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

struct __half {
  uint16_t bits;
};

inline uint16_t __half_as_ushort(__half value) { return value.bits; }

inline __half __float2half_rn(float value) {
  if (std::isnan(value)) return {0x7fff};
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::min(std::fabs(value), 65536.0F);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  // The leading one of a normal number carries into the exponent's field, and so does rounding up.
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return {static_cast<uint16_t>(sign | (((exponent + 14) << 10) + steps))};
}

inline float __half2float(__half value) {
  const int exponent = (value.bits >> 10) & 31;
  const int fraction = value.bits & 1023;
  float size = fraction == 0 ? INFINITY : NAN;
  if (exponent < 31)
    size = std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 1024), std::max(exponent, 1) - 25);
  return (value.bits & 0x8000) != 0 ? -size : size;
}
