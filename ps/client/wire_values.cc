#include "ps/client/wire_values.h"

#include <array>
#include <cstdint>
#include <cstring>

namespace cistern::ps {
namespace {

// Blocks of a fixed size are what the compiler vectorises.
template <typename From, typename To, typename Convert>
Buffer convert_all(const Buffer& from, BufferPool& pool, Convert convert) {
  constexpr size_t kBlock = 16;
  const size_t count = from.size() / sizeof(From);
  Buffer to = pool.take(count * sizeof(To));
  const auto convert_block = [&](size_t first, size_t size) {
    std::array<From, kBlock> in{};
    std::array<To, kBlock> out;
    std::memcpy(in.data(), from.as<From>().data() + first, size * sizeof(From));
    for (size_t i = 0; i < kBlock; ++i) out[i] = convert(in[i]);
    std::memcpy(to.as<To>().data() + first, out.data(), size * sizeof(To));
  };
  size_t first = 0;
  for (; first + kBlock <= count; first += kBlock) convert_block(first, kBlock);
  if (first < count) convert_block(first, count - first);
  return to;
}

}  // namespace

Buffer narrow(const Buffer& floats, BufferPool& pool) {
  return convert_all<uint32_t, uint16_t>(floats, pool, [](uint32_t bits) {
    const bool is_nan = static_cast<int32_t>(bits & 0x7fffffff) > 0x7f800000;
    return static_cast<uint16_t>((is_nan ? 0x7fc00000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
  });
}

Buffer widen(const Buffer& halves, BufferPool& pool) {
  return convert_all<uint16_t, uint32_t>(halves, pool, [](uint16_t half) { return uint32_t{half} << 16; });
}

}  // namespace cistern::ps
