// The mean negative log-likelihood. Losses are summed as integers, so their order does not matter.
#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "evaluator/metrics/metric.h"

namespace cistern::eval {
namespace {

constexpr double kUnitsPerOne = 0x1p56;
// -ln(2^-52): like scikit-learn, count no probability as nearer to 0 or 1 than a double's epsilon.
constexpr double kLargestLoss = 36.04365338911715;

constexpr uint64_t to_units(double loss) { return static_cast<uint64_t>(std::min(loss, kLargestLoss) * kUnitsPerOne); }

class LogLoss final : public Metric {
 public:
  void add(std::span<const float> logits, std::span<const float> labels) override {
    for (size_t i = 0; i < logits.size(); ++i) {
      const double against = labels[i] == 1 ? -logits[i] : logits[i];
      sum_ += to_units(std::max(against, 0.0) + std::log1p(std::exp(-std::abs(against))));
    }
  }

  void write(wire::MetricState::Builder out) const override {
    auto sum = out.initSum();
    sum.setHigh(static_cast<uint64_t>(sum_ >> 64));
    sum.setLow(static_cast<uint64_t>(sum_));
  }

  std::function<void()> prepare_merge(wire::MetricState::Reader in, uint64_t samples) override {
    if (!in.isSum()) throw Error("the log loss is not a sum");
    const auto sum = in.getSum();
    const __uint128_t added = __uint128_t{sum.getHigh()} << 64 | sum.getLow();
    if (added > __uint128_t{to_units(kLargestLoss)} * samples) {
      throw Error("the log loss is more than {} examples can have", samples);
    }
    return [this, added] { sum_ += added; };
  }

  std::optional<double> result(uint64_t samples) const override {
    if (samples == 0) return std::nullopt;
    return static_cast<double>(sum_) / kUnitsPerOne / static_cast<double>(samples);
  }

 private:
  __uint128_t sum_ = 0;
};

}  // namespace

std::unique_ptr<Metric> make_logloss() { return std::make_unique<LogLoss>(); }

}  // namespace cistern::eval
