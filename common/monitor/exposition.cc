#include "common/monitor/exposition.h"

#include <absl/strings/str_replace.h>
#include <fmt/core.h>

#include <cmath>

#include "common/monitor/unicode.h"

namespace cistern::monitor {
namespace {

constexpr int kFirstBucketExponent = -12;
constexpr int kLastBucketExponent = 6;

std::string number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::format("{}", value);
}

}  // namespace

void Exposition::gauge(std::string_view name, std::string_view help, double value, const Labels& labels) {
  declare(name, "gauge", help);
  sample(name, value, labels);
}

void Exposition::counter(std::string_view name, std::string_view help, double value, const Labels& labels) {
  declare(name, "counter", help);
  sample(name, value, labels);
}

void Exposition::histogram(std::string_view name, std::string_view help, const Histogram& seconds, double sum) {
  declare(name, "histogram", help);
  const std::string bucket = fmt::format("{}_bucket", name);
  for (int exponent = kFirstBucketExponent; exponent <= kLastBucketExponent; ++exponent) {
    const double end = std::exp2(exponent);
    sample(bucket, seconds.count_up_to(end), {{"le", number(end)}});
  }
  sample(bucket, seconds.count(), {{"le", "+Inf"}});
  sample(fmt::format("{}_sum", name), sum, {});
  sample(fmt::format("{}_count", name), seconds.count(), {});
}

void Exposition::declare(std::string_view name, std::string_view type, std::string_view help) {
  if (name == declared_) return;
  declared_ = name;
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

void Exposition::sample(std::string_view name, double value, const Labels& labels) {
  text_ += name;
  char separator = '{';
  for (const auto& [label, content] : labels) {
    text_ += fmt::format("{}{}=\"{}\"", std::exchange(separator, ','), label,
                         absl::StrReplaceAll(mend_utf8(content), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
  }
  text_ += fmt::format("{} {}\n", labels.empty() ? "" : "}", number(value));
}

}  // namespace cistern::monitor
