#include "common/job/codecs.h"

#include <absl/strings/ascii.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "common/base/text.h"

namespace cistern::yaml {
namespace {

using Kind = Value::Kind;

constexpr size_t kMaxTextBytes = 4096;

template <typename T>
std::optional<T> parse_number(const Value& value) {
  std::string digits = value.text.substr(value.text.starts_with('+') ? 1 : 0);
  std::erase(digits, '_');
  T parsed{};
  const char* end = digits.data() + digits.size();
  const auto [rest, status] = std::from_chars(digits.data(), end, parsed);
  return status == std::errc() && rest == end ? std::optional(parsed) : std::nullopt;
}

// YAML 1.1 readers take 1e-08 for text: they need the point.
Value write_number(const double& field) {
  std::string text = fmt::format("{}", field);
  const size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) text.insert(exponent, ".0");
  return literal(text);
}

Codec<double> number_between(double lowest, double highest, const std::string& wanted) {
  return {[=](const Value& value) {
            const double parsed = parse_number<double>(value).value_or(NAN);
            if (!(parsed >= lowest && parsed <= highest)) value.fail("must be {}, not {}", wanted, value.shown());
            return parsed;
          },
          write_number};
}

// In the largest unit that divides it. `units` ascend from 1.
Value write_quantity(uint64_t amount, std::initializer_list<std::pair<const char*, uint64_t>> units) {
  std::string text = "0";
  for (const auto& [name, size] : units) {
    if (amount > 0 && amount % size == 0) text = fmt::format("{}{}", amount / size, name);
  }
  return literal(text);
}

std::string read_text(const Value& value) {
  if (value.kind != Kind::kScalar || value.text.empty()) {
    const bool vanished = value.is_null() || value.kind == Kind::kScalar;
    value.fail("must be text, not {}{}", value.shown(), vanished ? "; put null and punctuation in quotes" : "");
  }
  if (value.text.size() > kMaxTextBytes || value.text.find('\0') != std::string::npos) {
    value.fail("must be text of at most {} bytes, none of them zero, not {}", kMaxTextBytes, value.shown());
  }
  return value.text;
}

Value write_text(const std::string& field) { return {.kind = Kind::kScalar, .text = field}; }

std::string read_path(const Value& value, const std::string& folder) {
  namespace fs = std::filesystem;
  std::string written = read_text(value);
  if (written.starts_with('/')) return written;
  if (written.find("://") != std::string::npos) {
    value.fail("must be a local path, not the URL {}; mount or copy the data", value.shown());
  }
  const char* home = std::getenv("HOME");
  if (written.starts_with("~/") && home != nullptr) written.replace(0, 1, home);
  // Links in the folder are resolved first, so that a leading `..` leads where the system would take it.
  std::error_code error;
  fs::path start = fs::current_path(error);
  if (!value.overridden) start = fs::weakly_canonical(start / folder, error);
  if (error) value.fail("starts from a folder that cannot be found: {}", error.message());
  return (start / written).lexically_normal();
}

}  // namespace

Value literal(std::string text) { return {.kind = Kind::kScalar, .text = std::move(text), .literal = true}; }

uint64_t read_integer(const Value& value, uint64_t lowest, uint64_t highest) {
  std::optional<uint64_t> parsed = parse_number<uint64_t>(value);
  // [1,024] is a list of two, and to some YAML readers 010 is eight.
  if (parsed && value.text.size() > 1 && value.text.front() == '0') {
    value.fail("holds {}; write a whole number without commas or leading zeros", value.shown());
  }
  if (const double real = parse_number<double>(value).value_or(-1); !parsed && real >= 0 && real < 0x1p53) {
    // 1.024 is no whole number, but 10.000 may be ten thousand.
    if (real == std::floor(real) && !value.text.ends_with(".000")) parsed = static_cast<uint64_t>(real);
  }
  if (!parsed || *parsed < lowest || *parsed > highest) {
    value.fail("must be a whole number from {} to {}, not {}", lowest, highest, value.shown());
  }
  return *parsed;
}

size_t read_choice(const Value& value, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, absl::AsciiStrToLower(value.text));
  if (found == names.end()) value.fail("must be one of {}, not {}", join(names), value.shown());
  return found - names.begin();
}

std::vector<Value> items_of(const Value& value) { return value.kind == Kind::kList ? value.items : std::vector{value}; }

void require_map(const Value& value) {
  if (value.is_null() || value.kind == Kind::kMap) return;
  value.fail("must be a map of keys, as in {{key: value}}, not {}", value.shown());
}

bool is_auto(const Value& value) { return absl::AsciiStrToLower(value.text) == "auto"; }

Codec<std::string> text() { return {read_text, write_text}; }

Codec<std::string> path(const std::string& folder) {
  return {[folder](const Value& value) { return read_path(value, folder); }, write_text};
}

Codec<bool> boolean() {
  return {[](const Value& value) {
            return read_choice(value, {"true", "false", "yes", "no", "on", "off"}) % 2 == 0;
          },
          [](const bool& field) { return literal(field ? "true" : "false"); }};
}

Codec<uint64_t> bytes() {
  return {[](const Value& value) {
            const uint64_t size = parse_bytes(value.text).value_or(0);
            if (size < kMiB) value.fail("must be a size of 1MiB or more, such as 4GiB, not {}", value.shown());
            return size;
          },
          [](const uint64_t& field) {
            return write_quantity(field, {{"", 1}, {"KiB", kKiB}, {"MiB", kMiB}, {"GiB", kGiB}});
          }};
}

Codec<Duration> duration() {
  using std::chrono::milliseconds;
  return {[](const Value& value) -> Duration {
            const std::optional<Duration> parsed = parse_duration(value.text);
            if (!parsed) value.fail("must be a time, such as 30s, 15m or 2h, not {}", value.shown());
            return std::chrono::round<milliseconds>(*parsed);
          },
          [](const Duration& field) {
            return write_quantity(std::chrono::round<milliseconds>(field).count(),
                                  {{"ms", 1}, {"s", 1000}, {"m", 60'000}, {"h", 3'600'000}});
          }};
}

Codec<double> number(double lowest, double highest) {
  const bool bounded = highest < std::numeric_limits<double>::max();
  return number_between(lowest, highest, bounded ? fmt::format("a number from {} to {}", lowest, highest) : "a number");
}

Codec<double> fraction_below_one() { return number_between(0, std::nextafter(1.0, 0.0), "at least 0 and below 1"); }

Codec<double> fraction_above_zero() { return number_between(std::nextafter(0.0, 1.0), 1, "above 0 and at most 1"); }

Codec<std::vector<std::string>> names() {
  const auto texts = list(text());
  return {[texts](const Value& value) {
            std::set<std::string> seen;
            for (const Value& item : value.items) {
              if (!seen.insert(read_text(item)).second) item.fail("names {} twice", item.shown());
            }
            return texts.read(value);
          },
          texts.write};
}

}  // namespace cistern::yaml
