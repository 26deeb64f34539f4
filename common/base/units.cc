#include "common/base/units.h"

#include <fmt/core.h>

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>

namespace cistern {
namespace {

using Unit = std::pair<std::string_view, double>;

std::optional<double> parse_quantity(std::string_view text, std::initializer_list<Unit> units, double limit) {
  double value = 0;
  const char* end = text.data() + text.size();
  auto [rest, status] = std::from_chars(text.data(), end, value);
  if (status != std::errc() || !(value >= 0)) return std::nullopt;
  std::string suffix;
  for (; rest != end; ++rest) {
    if (*rest != ' ') suffix += static_cast<char>(std::tolower(static_cast<unsigned char>(*rest)));
  }
  for (const auto& [name, factor] : units) {
    if (name == suffix && value * factor <= limit) return value * factor;
  }
  return std::nullopt;
}

}  // namespace

std::optional<uint64_t> parse_bytes(std::string_view text) {
  if (text.size() > 1 && (text.back() == 'B' || text.back() == 'b')) text.remove_suffix(1);
  const auto bytes = parse_quantity(text,
                                    {{"", 1},
                                     {"k", 1e3},
                                     {"m", 1e6},
                                     {"g", 1e9},
                                     {"t", 1e12},
                                     {"ki", 0x1p10},
                                     {"mi", 0x1p20},
                                     {"gi", 0x1p30},
                                     {"ti", 0x1p40}},
                                    0x1p62);
  if (!bytes) return std::nullopt;
  return std::llround(*bytes);
}

std::optional<Duration> parse_duration(std::string_view text) {
  const auto seconds =
      parse_quantity(text, {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}}, 1e9);
  if (!seconds) return std::nullopt;
  return from_seconds(*seconds);
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  static constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / kKiB;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string format_duration(Duration duration) {
  const double seconds = to_seconds(duration);
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

std::string format_count(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

}  // namespace cistern
