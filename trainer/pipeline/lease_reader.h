#pragma once

#include <optional>

#include "common/data/dataset.h"
#include "ps/client/model_state.h"
#include "trainer/client/session.h"
#include "trainer/pipeline/step.h"

namespace cistern::trainer {

/// Takes lease after lease from a session and turns them into steps. One thread calls it.
class LeaseReader {
 public:
  /// All three must outlive it.
  LeaseReader(Session& session, const Job& job, ps::ModelState& state);

  /// Waits for a lease if it has none. Returns nothing once the session has ended. Throws BadInput for damaged data.
  std::optional<Step> next();

 private:
  struct Spares;

  bool open_next_lease();
  std::shared_ptr<data::Batch> take_batch();

  Session& session_;
  const Job& job_;
  ps::ModelState& state_;
  data::BatchReader reader_;
  std::shared_ptr<const ps::Lease> lease_;
  uint64_t index_ = 0;
  std::shared_ptr<Spares> spares_;
};

}  // namespace cistern::trainer
