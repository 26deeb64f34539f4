#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "ps/client/requests.h"

namespace cistern::trainer {

/// The newest dense weights that any answer has brought. Safe from any thread.
///
/// A gradient that is late at all loses the optimizer's momentum, which wide models need. So a trainer that works alone
/// waits for the weights of its own last push, if that adds little to a step.
class FreshestWeights {
 public:
  /// A step has been computed in so long, and will be pushed.
  void expect_push(Duration computing, Time now);
  /// The answer to the oldest of those pushes.
  void acknowledge(const ps::Answer& answer, Time now);
  /// The answer to a pull of the weights.
  void offer(const ps::Answer& answer, Time now);

  bool is_worth_waiting();
  /// Waits, if that is worth it, for at most half a step. Nothing if the weights belong to another incarnation, or if
  /// no answer has come for a few steps' time.
  std::optional<ps::Answer> take(uint64_t incarnation);

 private:
  void keep(const ps::Answer& answer, Time now);
  bool waits() const;

  std::mutex mutex_;
  std::condition_variable acknowledged_;
  ps::Answer held_;
  Time arrived_ = Time::min();
  std::deque<Time> unacknowledged_;  ///< When each was computed.
  Duration computing_{};
  Duration round_trip_ = std::chrono::hours(1);  ///< About the shortest of the recent ones.
  uint64_t last_push_clock_ = 0;
  bool is_alone_ = false;
};

/// The most batches that any server had applied.
uint64_t clock_of(const ps::Answer& answer);

}  // namespace cistern::trainer
