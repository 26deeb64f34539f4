#pragma once

#include "tests/common/nn/suites/scenario.h"

/// Every layer by its textbook definition, in double precision, with no fusion and no shared memory.
namespace cistern::nn::testing {

/// What Scenario::run should give.
Outcome reference_outcome(const Scenario& scenario);

/// The same, with each gradient from central differences of the reference's loss. Two passes for each weight.
Outcome finite_differences(const Scenario& scenario);

/// A scenario in which no ReLU's input is so near zero that rounding could move its gradient.
Scenario smooth_scenario(const Job& job, uint32_t batch_rows);

}  // namespace cistern::nn::testing
