#pragma once

#include <optional>

#include "ps/coordinator/reports.h"

namespace cistern::ps {

/// Turns the servers' counts and the trainers' totals into rates and records.
class Meter {
 public:
  /// Training begins.
  void start(const Tally& applied, uint64_t total_steps, Time now);
  void observe(const Tally& applied, Time now);
  /// Takes two heartbeats of one member.
  void count(const Heartbeat& before, const Heartbeat& after);

  /// The step at which the warm-up ends, until it has.
  uint64_t awaited_step() const { return warm_ ? kNever : warm_at_step_; }

  /// The figures since the last record, if one is due or `last`, and a batch was counted. Trainers may report the
  /// last batches before the servers do; the last record then repeats the means of the one that counted them.
  std::optional<TrainingRecord> take_record(bool last, double learning_rate, Time now);

  void describe(Status& status) const;

 private:
  struct Mark {
    Tally applied;
    TrainingTotals totals;
    Time time;
    monitor::Histogram step_times;
    net::Traffic traffic;
  };

  double rate_since(const Mark& mark) const;
  double loss_since(const Mark& mark) const;

  std::optional<Mark> start_;
  std::optional<Mark> warm_;
  Mark recorded_;
  Mark current_;  ///< Its time is when the step last moved.
  uint64_t total_steps_ = 0;
  uint64_t warm_at_step_ = kNever;
  Time next_record_;
  std::optional<TrainingRecord> last_record_;
};

}  // namespace cistern::ps
