// The share of the examples that are on the right side of 0.5.
#include "evaluator/metrics/ratio.h"

namespace cistern::eval {

std::unique_ptr<Metric> make_accuracy(const MetricOptions& options) {
  return make_ratio(options,
                    [](float logit, float label, LabelKind) { return Terms{(logit > 0) == (label == 1) ? 1.0 : 0.0}; });
}

}  // namespace cistern::eval
