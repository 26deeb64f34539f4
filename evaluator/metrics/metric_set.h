#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cistern::eval {

class Metric;

/// The logistic function.
double probability(float logit);

/// Throws BadInput for an unknown name.
bool higher_is_better(const std::string& name);

/// No serialised MetricSet is longer.
inline constexpr size_t kMaxMetricStateBytes = 32 << 20;

/// Metrics over the examples seen so far, in bounded memory. The state, and so each result, has the same bits however
/// the examples were ordered, divided among sets and merged.
class MetricSet {
 public:
  /// Throws BadInput for an unknown name.
  explicit MetricSet(const std::vector<std::string>& names);
  MetricSet(MetricSet&&) noexcept;
  MetricSet& operator=(MetricSet&&) noexcept;
  ~MetricSet();

  /// One logit for each label. Throws Error, changing nothing, for a logit that is not finite or a label not 0 or 1.
  void add(std::span<const float> logits, std::span<const float> labels);

  std::string serialize() const;

  /// Adds the examples of a set with the same names. Throws Error, changing nothing, if `serialized` is malformed.
  void merge(std::string_view serialized);

  uint64_t samples() const { return samples_; }

  /// In the order of the names. A value is absent where it is undefined, as the AUC of one class is.
  std::vector<std::pair<std::string, std::optional<double>>> results() const;

 private:
  std::vector<std::string> names_;
  std::vector<std::unique_ptr<Metric>> metrics_;
  uint64_t samples_ = 0;
};

}  // namespace cistern::eval
