// Never changes a row. No state.
#include "ps/store/optimizers/optimizer.h"

namespace cistern::ps {

Optimizer make_frozen(const TableSpec&) {
  return {.kernel = [](const Coefficients&, float*, const float*) {},
          .dampable = false,
          .coefficients = [](const Pace&) { return Coefficients{}; }};
}

}  // namespace cistern::ps
