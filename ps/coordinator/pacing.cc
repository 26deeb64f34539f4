#include "ps/coordinator/pacing.h"

#include <algorithm>

namespace cistern::ps {

void Gate::open_until(uint64_t limit) {
  if (!sync_ || limit == limit_) return;
  limit_ = limit;
  ++version_;
}

bool Gate::hold(std::span<const ServerReport* const> servers) {
  if (!sync_) return true;
  uint64_t lowest = kNever;
  uint64_t highest = 0;
  bool confirmed = true;
  for (const ServerReport* server : servers) {
    const uint64_t step = server->progress.total().batches;
    lowest = std::min(lowest, step);
    highest = std::max(highest, step);
    confirmed = confirmed && server->gate_version == version_;
  }
  if (confirmed && lowest == highest && lowest >= limit_) return true;
  open_until(highest);
  return false;
}

void Gate::write(ServerOrders& orders) const {
  orders.step_limit = limit_;
  orders.gate_version = version_;
}

Ramp::Ramp(const TrainConfig& train, size_t trainers, uint64_t step)
    : trainers_(trainers), slots_(trainers * (uint64_t{train.max_staleness} + 1)), max_lag_(train.max_lag) {
  // A trainer that keeps pace is late by the number of batches in flight.
  constexpr uint64_t kStragglerFactor = 8;
  if (max_lag_ == 0) max_lag_ = kStragglerFactor * slots_;
  const auto opening_step = [&](uint64_t slot) {
    return train.ramp_steps * (slot - 1) * (slot <= trainers ? 1 : slot - 1);
  };
  for (; slots_ > 1 && opening_step(slots_) > step; --slots_) next_change_ = opening_step(slots_);
}

uint32_t Ramp::slots_of(size_t rank) const { return slots_ / trainers_ + (rank < slots_ % trainers_ ? 1 : 0); }

}  // namespace cistern::ps
