#include "trainer/pipeline/crew.h"
#include "trainer/pipeline/lease_reader.h"
#include "trainer/pipeline/modes.h"

namespace cistern::trainer {
namespace {

void run_lane(Learner& learner) {
  learner.give_way();
  LeaseReader reader(learner.session(), learner.job(), learner.state());
  while (auto step = reader.next()) {
    const ps::Moment round{ps::Moment::Kind::kRound, step->lease->round_of(step->index).value().number,
                           step->lease->number};
    ps::Pending pulling_rows = learner.pull(step->route, round);
    const ps::Answer weights = learner.pull(learner.state().weights(), round).get();
    const ps::Answer rows = pulling_rows.get();
    // A round that is over had this batch from the lease's last holder.
    if (rows.expired || weights.expired) continue;
    step->rows = rows.values;
    if (learner.compute(*step, weights.values)) learner.settle(*step, learner.push(*step).get());
  }
}

}  // namespace

void train_sync(Learner& learner) {
  // One trainer may hold every lane of the current wave and of the next.
  std::vector<std::function<void()>> tasks(2 * learner.job().train.sync_width, [&] { run_lane(learner); });
  tasks.emplace_back([&] { learner.keep_pauses(); });
  run_together(tasks, [&] { learner.session().interrupt(); });
}

}  // namespace cistern::trainer
