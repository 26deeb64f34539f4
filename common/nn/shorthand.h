#pragma once

#include <vector>

#include "common/job/job.h"

namespace cistern::nn {

/// The job's graph: `model.layers`, or the layers that `model.type` stands for. Throws BadInput.
std::vector<LayerConfig> expand_model(const Job& job);

}  // namespace cistern::nn
