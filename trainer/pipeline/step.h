#pragma once

#include <memory>

#include "common/data/batch.h"
#include "ps/client/requests.h"

namespace cistern::trainer {

/// One batch on its way from the file to the servers. Each stage fills in the next group of fields.
struct Step {
  std::shared_ptr<const ps::Lease> lease;
  uint64_t index = 0;  ///< Within the split.
  std::shared_ptr<data::Batch> batch;
  std::shared_ptr<const ps::Route> route;
  Time read_at;

  Buffer rows;

  Buffer row_gradients;
  Buffer weight_gradients;
  ps::Clocks basis;
  ps::TrainingTotals totals;
};

}  // namespace cistern::trainer
