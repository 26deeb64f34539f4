#include "trainer/pipeline/freshest_weights.h"

#include <algorithm>
#include <utility>

namespace cistern::trainer {
namespace {

constexpr Duration kIdleBeforeRefresh = std::chrono::milliseconds(20);
constexpr int kRoundTripsInAStepWorthWaiting = 5;

}  // namespace

uint64_t clock_of(const ps::Answer& answer) { return answer.clocks.empty() ? 0 : std::ranges::max(answer.clocks); }

void FreshestWeights::expect_push(Duration computing, Time now) {
  const std::lock_guard lock(mutex_);
  computing_ = computing;
  unacknowledged_.push_back(now);
}

void FreshestWeights::acknowledge(const ps::Answer& answer, Time now) {
  const std::lock_guard lock(mutex_);
  round_trip_ = std::min(now - unacknowledged_.front(), round_trip_ + round_trip_ / 8);
  unacknowledged_.pop_front();
  is_alone_ = std::exchange(last_push_clock_, clock_of(answer)) + 1 == clock_of(answer);
  keep(answer, now);
  acknowledged_.notify_all();
}

void FreshestWeights::offer(const ps::Answer& answer, Time now) {
  const std::lock_guard lock(mutex_);
  keep(answer, now);
}

void FreshestWeights::keep(const ps::Answer& answer, Time now) {
  if (answer.values.size() == 0) return;
  if (std::pair(answer.incarnation, clock_of(answer)) < std::pair(held_.incarnation, clock_of(held_))) return;
  held_ = answer;
  held_.pulled = {};
  arrived_ = now;
}

bool FreshestWeights::waits() const { return is_alone_ && kRoundTripsInAStepWorthWaiting * round_trip_ <= computing_; }

bool FreshestWeights::is_worth_waiting() {
  const std::lock_guard lock(mutex_);
  return waits();
}

std::optional<ps::Answer> FreshestWeights::take(uint64_t incarnation) {
  std::unique_lock lock(mutex_);
  const Time oldest = Clock::now() - 2 * computing_ - kIdleBeforeRefresh;
  if (waits()) acknowledged_.wait_for(lock, computing_ / 2, [this] { return unacknowledged_.empty(); });
  return arrived_ > oldest && held_.incarnation == incarnation ? std::optional(held_) : std::nullopt;
}

}  // namespace cistern::trainer
