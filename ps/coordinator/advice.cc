#include "ps/coordinator/advice.h"

#include <algorithm>

namespace cistern::ps {
namespace {

// A trainer that computes for this share of its time is not held up by anything else.
constexpr double kBusyShare = 0.75;

// Half as many again: enough to show an effect, after which the job is measured anew.
uint32_t more_than(uint32_t count) { return count + std::max(count / 2, 1U); }

}  // namespace

Advice advise(const Workload& workload) {
  const Headcount& present = workload.present;
  Advice advice{.wanted = present};
  if (workload.evaluates) advice.wanted.evaluators = std::max(present.evaluators, 1U);
  if (const auto& last = workload.evaluation;
      last && workload.evaluation_period > 0 && last->finished_at_step > last->step) {
    // As many as would have finished the last evaluation before the next fell due.
    const uint64_t steps = last->finished_at_step - last->step;
    advice.wanted.evaluators = static_cast<uint32_t>(divide_up(last->evaluators * steps, workload.evaluation_period));
  }

  if (present.servers == 0) {
    advice = {"servers", {present.trainers, 1, advice.wanted.evaluators}};
  } else if (workload.waits_for_evaluation) {
    advice = {"evaluators", {present.trainers, present.servers, more_than(present.evaluators)}};
  } else if (workload.trains &&
             (present.trainers == 0 || (workload.training && workload.training->compute_share >= kBusyShare))) {
    advice.limited_by = "trainers";
    advice.wanted.trainers = more_than(present.trainers);
  } else if (workload.trains && workload.training && workload.training->data_share > workload.training->server_share) {
    advice.limited_by = "data";
    advice.wanted.trainers = more_than(present.trainers);  // Each reads its own.
  } else if (workload.trains && workload.training) {
    advice.limited_by = "servers";
    advice.wanted.servers = more_than(present.servers);
  }
  return advice;
}

}  // namespace cistern::ps
