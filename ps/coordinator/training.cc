#include "ps/coordinator/training.h"

#include <algorithm>

#include "common/base/log.h"
#include "ps/coordinator/pacing.h"

namespace cistern::ps {
namespace {

constexpr double kShortestWaitSeconds = 0.5;  // Two heartbeats: any less, and the coordinator may just not have heard.
constexpr double kSlowFactor = 2;

/// Its waits for data and servers included; 0 before its first batch.
double seconds_per_batch(const Seat& seat) {
  const TrainingTotals& totals = seat.last.trainer.totals;
  return (totals.compute_seconds + totals.data_seconds + totals.server_seconds) /
         static_cast<double>(std::max<uint64_t>(totals.batches, 1));
}

}  // namespace

void Training::direct(std::span<Seat* const> trainers, uint64_t step, Time now) {
  const bool sync = charter_.train.mode == Mode::kSync;
  const Ramp ramp(charter_.train, trainers.size(), step);
  awaited_step_ = sync ? kNever : ramp.next_change();
  std::vector<uint64_t> tokens;
  for (const Seat* seat : trainers) tokens.push_back(seat->token());
  if (sync) {
    book_.spread(tokens);
  } else if (ramp.slots() < trainers.size()) {
    take_turns(trainers, ramp.slots(), now);
  } else {
    for (Seat* seat : trainers) grant(*seat, trainers, now);
  }
  for (size_t rank = 0; rank < trainers.size(); ++rank) {
    trainers[rank]->wanted.trainer = {book_.leases_of(tokens[rank], trainers[rank]->last.trainer.lease_seen),
                                      std::max(ramp.slots_of(rank), 1U) - 1, ramp.max_lag()};
  }
}

void Training::take_turns(std::span<Seat* const> trainers, uint64_t at_once, Time now) {
  std::vector<Seat*> idle;
  std::ranges::copy_if(trainers, std::back_inserter(idle),
                       [this](const Seat* seat) { return book_.count_of(seat->token()) == 0; });
  std::ranges::stable_sort(idle, {}, [](const Seat* seat) { return seat->last.trainer.totals.batches; });
  size_t working = trainers.size() - idle.size();
  for (Seat* seat : idle) {
    if (working >= at_once) return;
    grant(*seat, trainers, now);
    working += book_.count_of(seat->token());
  }
}

void Training::grant(Seat& seat, std::span<Seat* const> trainers, Time now) {
  if (!seat.last.trainer.wants_lease) return;
  book_.grant(seat.token(), seat.last.trainer.lease_seen);
  if (book_.count_of(seat.token()) == 0) relieve(seat, trainers, now);
}

void Training::relieve(Seat& idle, std::span<Seat* const> trainers, Time now) {
  const double own = seconds_per_batch(idle);
  for (Seat* seat : trainers) {
    const auto last = book_.last_of(seat->token());
    if (!last) continue;
    // Each move doubles what the next takes, so that a lease on which every trainer is slow comes to rest.
    const double factor = kSlowFactor * static_cast<double>(1U << std::min(last->moves, 20U));
    const double usual = std::max(own, seconds_per_batch(*seat));
    const bool waits_in_line = book_.count_of(seat->token()) > 1 && !last->started && last->moves == 0;
    const bool slower = own > 0 && last->batches_left > 2 && seconds_per_batch(*seat) > factor * own;
    const bool stuck = usual > 0 && to_seconds(now - seat->progressed) > factor * std::max(usual, kShortestWaitSeconds);
    if (!(waits_in_line && last->batches_left > 2) && !slower && !stuck) continue;
    log::info("the last {} batches of split {} go from {} to {}, which is idle", last->batches_left, last->split,
              seat->name, idle.name);
    book_.move(last->split, idle.token());
    idle.progressed = now;
    return;
  }
}

}  // namespace cistern::ps
