// The mean negative log-likelihood.
#include <algorithm>
#include <cmath>

#include "evaluator/metrics/ratio.h"

namespace cistern::eval {

std::unique_ptr<Metric> make_logloss(const MetricOptions& options) {
  return make_ratio(options, [](float logit, float label, LabelKind) {
    // -ln(2^-52): like scikit-learn, count no probability as nearer to 0 or 1 than a double's epsilon.
    const double largest = 36.04365338911715;
    const double against = label == 1 ? -logit : logit;
    return Terms{std::min(std::max(against, 0.0) + std::log1p(std::exp(-std::abs(against))), largest)};
  });
}

}  // namespace cistern::eval
