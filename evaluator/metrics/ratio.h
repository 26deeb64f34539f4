#pragma once

#include <memory>

#include "evaluator/metrics/metric.h"

namespace cistern::eval {

/// What one example of weight 1 adds to the two sums.
struct Terms {
  double numerator = 0;
  double denominator = 1;
};

using TermsOf = Terms (*)(float output, float label, LabelKind kind);
using Finish = double (*)(double ratio);

/// The ratio of two exact, weighted sums over the examples, or what `finish` makes of it.
std::unique_ptr<Metric> make_ratio(const MetricOptions& options, TermsOf terms_of, Finish finish = nullptr);

}  // namespace cistern::eval
