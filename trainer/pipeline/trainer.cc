#include "trainer/pipeline/trainer.h"

#include "trainer/pipeline/modes.h"

namespace cistern::trainer {

void run_trainer(Session& session, const nn::Device& device) {
  session.attend([&] {
    Learner learner(session, device);
    learner.job().train.mode == Mode::kSync ? train_sync(learner) : train_async(learner);
  });
}

}  // namespace cistern::trainer
