#include "trainer/pipeline/crew.h"
#include "trainer/pipeline/lease_reader.h"
#include "trainer/pipeline/modes.h"

namespace cistern::trainer {
namespace {

void run_lane(Learner& learner) {
  ps::Client& client = learner.session().client();
  LeaseReader reader(learner.session(), learner.job(), learner.state());
  while (auto step = reader.next()) {
    const ps::Moment round{ps::Moment::Kind::kRound, step->lease->round_of(step->index).value().number};
    ps::Pending pulling_rows = client.pull(step->route, round);
    const ps::Answer weights = client.pull(learner.state().weights(), round).get();
    const ps::Answer rows = pulling_rows.get();
    // A round that is over had this batch from the lease's last holder.
    if (rows.expired || weights.expired) continue;
    step->rows = rows.values;
    learner.compute(*step, weights.values);
    learner.settle(*step, learner.push(*step).get());
  }
}

}  // namespace

void train_sync(Learner& learner) {
  // One trainer may hold every lane of the current wave and of the next.
  const std::vector<std::function<void()>> lanes(2 * learner.job().train.sync_width, [&] { run_lane(learner); });
  run_together(lanes, [&] { learner.session().interrupt(); });
}

}  // namespace cistern::trainer
