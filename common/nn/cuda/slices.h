#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/data/batch.h"
#include "common/job/job.h"

namespace cistern::nn::cuda {

/// Fills `part` with `count` rows of `batch` from `first`. Its ids still refer to the embedding rows of the whole
/// batch, and it has no keys. Throws Error if the batch's sizes disagree.
void slice(const data::Batch& batch, uint32_t first, uint32_t count, data::Batch& part);

/// Renumbers the ids of a slice so that they refer to `used`, which gets those of `rows` that the slice reads.
void compact(const Job& job, std::span<const float> rows, data::Batch& part, std::vector<float>& used);

}  // namespace cistern::nn::cuda
