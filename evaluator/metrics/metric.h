#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "schema/metrics.capnp.h"

namespace cistern::eval {

/// A set never counts more, which keeps every metric's integers within 128 bits.
inline constexpr uint64_t kMaxSamples = uint64_t{1} << 62;

/// One metric's state. To add a metric, write its file and list it in metric_set.cc.
class Metric {
 public:
  virtual ~Metric() = default;

  /// As many logits as labels; the logits are finite and the labels 0 or 1.
  virtual void add(std::span<const float> logits, std::span<const float> labels) = 0;

  virtual void write(wire::MetricState::Builder out) const = 0;

  /// Reads and checks a state that claims `samples` examples, changing nothing. The returned action merges it.
  /// Throws Error or kj::Exception.
  virtual std::function<void()> prepare_merge(wire::MetricState::Reader in, uint64_t samples) = 0;

  virtual std::optional<double> result(uint64_t samples) const = 0;
};

std::unique_ptr<Metric> make_auc();
std::unique_ptr<Metric> make_logloss();

}  // namespace cistern::eval
