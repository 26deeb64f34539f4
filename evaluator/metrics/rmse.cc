// The root of the mean squared error of the prediction.
#include <cmath>

#include "evaluator/metrics/ratio.h"

namespace cistern::eval {

std::unique_ptr<Metric> make_rmse(const MetricOptions& options) {
  const auto squared_error = [](float output, float label, LabelKind kind) {
    const double error = prediction(output, kind) - label;
    return Terms{error * error};
  };
  return make_ratio(options, squared_error, [](double mean) { return std::sqrt(mean); });
}

}  // namespace cistern::eval
