// The mean prediction over the mean label.
#include "evaluator/metrics/ratio.h"

namespace cistern::eval {

std::unique_ptr<Metric> make_calibration(const MetricOptions& options) {
  return make_ratio(options, [](float output, float label, LabelKind kind) {
    return Terms{prediction(output, kind), label};
  });
}

}  // namespace cistern::eval
