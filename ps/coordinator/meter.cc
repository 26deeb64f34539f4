#include "ps/coordinator/meter.h"

#include <algorithm>

namespace cistern::ps {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kLongestWarmUp = 1000;

double ratio(double dividend, double divisor) { return divisor > 0 ? dividend / divisor : 0; }

}  // namespace

void Meter::start(const Tally& applied, uint64_t total_steps, Time now) {
  current_.applied = applied;
  current_.time = now;
  start_ = recorded_ = current_;
  warm_.reset();
  total_steps_ = std::max(total_steps, applied.batches);
  warm_at_step_ = applied.batches + std::clamp<uint64_t>((total_steps_ - applied.batches) / 5, 1, kLongestWarmUp);
  next_record_ = now + 1s;
}

void Meter::observe(const Tally& applied, Time now) {
  if (!start_ || applied.batches <= current_.applied.batches) return;
  current_.applied = applied;
  current_.time = now;
  if (!warm_ && applied.batches >= warm_at_step_) warm_ = current_;
}

void Meter::count(const Heartbeat& before, const Heartbeat& after) {
  if (!after.trainer.ready && after.trainer.totals.batches == 0) return;
  current_.totals += after.trainer.totals.since(before.trainer.totals);
  current_.step_times.add_growth(before.trainer.step_times, after.trainer.step_times);
  current_.traffic.sent += after.traffic.sent - before.traffic.sent;
  current_.traffic.received += after.traffic.received - before.traffic.received;
}

std::optional<TrainingRecord> Meter::take_record(bool last, double learning_rate, Time now) {
  const uint64_t batches = current_.totals.batches - recorded_.totals.batches;
  const bool moved = current_.applied != recorded_.applied;
  if (!start_ || !moved || (!last && now < next_record_)) return std::nullopt;
  if (batches > 0) {
    const double computing = current_.totals.compute_seconds - recorded_.totals.compute_seconds;
    const double reading = current_.totals.data_seconds - recorded_.totals.data_seconds;
    const double all = computing + reading + current_.totals.server_seconds - recorded_.totals.server_seconds;
    last_record_ = {.loss = loss_since(recorded_),
                    .staleness = ratio(current_.totals.staleness - recorded_.totals.staleness, batches),
                    .compute_share = ratio(computing, all),
                    .data_share = ratio(reading, all),
                    .server_share = ratio(all - computing - reading, all)};
  } else if (!last || recorded_.applied == start_->applied) {
    return std::nullopt;
  }
  last_record_->step = current_.applied.batches;
  last_record_->samples = current_.applied.samples;
  last_record_->seconds = to_seconds(current_.time - start_->time);
  last_record_->samples_per_second = rate_since(recorded_);
  last_record_->recomputed = current_.totals.recomputed - recorded_.totals.recomputed;
  last_record_->learning_rate = learning_rate;
  recorded_ = current_;
  next_record_ = now + std::clamp<Duration>((now - start_->time) / 10, 1s, 30s);
  return last_record_;
}

void Meter::describe(Status& status) const {
  status.totals = current_.totals;
  status.step_times = current_.step_times;
  if (!start_) return;
  status.samples_per_second = rate_since(*start_);
  status.training = last_record_;
  const uint64_t steps = current_.applied.batches - start_->applied.batches;
  if (steps > 0 && current_.applied.batches <= total_steps_) {
    status.seconds_left =
        ratio(to_seconds(current_.time - start_->time), steps) * (total_steps_ - current_.applied.batches);
  }
  if (warm_ && current_.time > warm_->time) {
    status.steady = {
        .warmup_steps = warm_->applied.batches - start_->applied.batches,
        .samples_per_second = rate_since(*warm_),
        .loss = loss_since(*warm_),
        .seconds = to_seconds(current_.time - warm_->time),
        .totals = current_.totals.since(warm_->totals),
        .traffic = {current_.traffic.sent - warm_->traffic.sent, current_.traffic.received - warm_->traffic.received}};
    status.steady->step_times.add_growth(warm_->step_times, current_.step_times);
  }
}

double Meter::rate_since(const Mark& mark) const {
  return ratio(current_.applied.samples - mark.applied.samples, to_seconds(current_.time - mark.time));
}

double Meter::loss_since(const Mark& mark) const {
  return ratio(current_.totals.loss - mark.totals.loss, current_.totals.samples - mark.totals.samples);
}

}  // namespace cistern::ps
