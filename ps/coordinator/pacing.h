#pragma once

#include <span>

#include "ps/coordinator/charter.h"

/// When things are due, and how far trainers may run ahead.
namespace cistern::ps {

/// Something that falls due at each multiple of a number of steps.
class Cadence {
 public:
  /// A `period` of 0 is never due.
  Cadence(uint64_t period, uint64_t step) : period_(period) { served(step); }

  bool is_due(uint64_t step) const { return step >= due_; }
  void served(uint64_t step) { due_ = next_after(step); }
  uint64_t next_after(uint64_t step) const { return period_ == 0 ? kNever : (step / period_ + 1) * period_; }

 private:
  uint64_t period_;
  uint64_t due_ = kNever;
};

/// Stops the servers of a `sync` job after one and the same round, so that they can pin it.
class Gate {
 public:
  /// In `async` it does nothing, and always holds. Else it starts closed, with versions after `first_version`.
  Gate(Mode mode, uint64_t first_version)
      : sync_(mode == Mode::kSync), limit_(sync_ ? 0 : kNever), version_(first_version) {}

  /// Lets the servers run until their step reaches `limit`.
  void open_until(uint64_t limit);

  /// Whether all of `servers` stand at one round and cannot leave it. Brings that about if it is called again with
  /// each new report.
  bool hold(std::span<const ServerReport* const> servers);

  void write(ServerOrders& orders) const;

 private:
  const bool sync_;
  uint64_t limit_;
  uint64_t version_;
};

/// Lets concurrency grow over a job's first steps, when late gradients do the most harm. One more trainer starts
/// for each `ramp_steps`. Running ahead adds as much delay but gains far less, so it comes later: the batch in flight
/// number n is allowed from step ramp_steps * (n - 1)^2.
class Ramp {
 public:
  Ramp(const TrainConfig& train, size_t trainers, uint64_t step);

  /// How many batches may be in flight: in all, and for the trainer of a rank.
  uint64_t slots() const { return slots_; }
  uint32_t slots_of(size_t rank) const;
  uint64_t max_lag() const { return max_lag_; }
  /// When a slot is next added; kNever once all are.
  uint64_t next_change() const { return next_change_; }

 private:
  size_t trainers_;
  uint64_t slots_;
  uint64_t max_lag_;
  uint64_t next_change_ = kNever;
};

}  // namespace cistern::ps
