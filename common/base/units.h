#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"

namespace cistern {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

constexpr uint64_t divide_up(uint64_t value, uint64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr uint64_t round_up(uint64_t value, uint64_t multiple) { return divide_up(value, multiple) * multiple; }

/// "512", "4GiB", "1.5 GB", "4Gi". The case is free; without the `i`, a prefix is a power of ten.
std::optional<uint64_t> parse_bytes(std::string_view text);

/// "250ms", "30s", "15m", "1.5h", "2d", or a number of seconds.
std::optional<Duration> parse_duration(std::string_view text);

/// For people: "1.5 GiB", "2m 05s", "1,234,567".
std::string format_bytes(uint64_t bytes);
std::string format_duration(Duration duration);
std::string format_count(uint64_t count);

}  // namespace cistern
