#pragma once

#include "ps/coordinator/reports.h"

namespace cistern::ps {

struct Workload {
  Headcount present;
  std::optional<TrainingRecord> training;      ///< The last one.
  std::optional<EvaluationRecord> evaluation;  ///< The last that was done.
  uint64_t evaluation_period = 0;              ///< In steps; 0: only at the end.
  bool waits_for_evaluation = false;
  bool trains = false;
  bool evaluates = false;
};

/// What limits a job, and the members that it asks for.
Advice advise(const Workload& workload);

}  // namespace cistern::ps
