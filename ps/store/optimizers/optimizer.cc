#include "ps/store/optimizers/optimizer.h"

#include <hwy/targets.h>

#include <cmath>
#include <map>

#include "common/job/optimizer_types.h"

namespace cistern::ps {

#define CISTERN_DECLARE(name, ...) Optimizer make_##name(const TableSpec& spec);
#define CISTERN_ENTRY(name, ...) {#name, make_##name},

CISTERN_OPTIMIZER_TYPES(CISTERN_DECLARE)

Optimizer make_optimizer(const TableSpec& spec) {
  using Factory = Optimizer (*)(const TableSpec&);
  static const std::map<std::string, Factory> kFactories{CISTERN_OPTIMIZER_TYPES(CISTERN_ENTRY)};
  // So that a factory takes the kernel for this CPU, not the stub that chooses one at each call.
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  return kFactories.at(spec.optimizer.type)(spec);
}

Pace damp(Pace fresh, uint64_t staleness) {
  if (staleness == 0) return fresh;
  Pace late = fresh;
  late.rate /= std::sqrt(1 + static_cast<double>(staleness));
  late.momentum = 0;
  return late;
}

}  // namespace cistern::ps
