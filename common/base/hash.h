#pragma once

#include <cstdint>
#include <string_view>

/// Stored data depends on every function here: none may ever change its results.
namespace cistern {

/// The SplitMix64 finaliser: a bijection in which every input bit reaches every output bit.
constexpr uint64_t mix64(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
  return value ^ (value >> 31);
}

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15ULL;

/// Derives one seed from another and a value; the order matters.
constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) { return mix64(mix64(seed + kGoldenGamma) ^ value); }

/// XXH3, 64 bits, seed 0.
uint64_t hash_bytes(std::string_view bytes);

}  // namespace cistern
