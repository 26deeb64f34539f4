#include <absl/cleanup/cleanup.h>

#include <cmath>

#include "common/base/log.h"
#include "common/base/shared_memory.h"
#include "common/base/text.h"
#include "trainer/client/connection.h"

namespace cistern::trainer {

struct Request {
  /// Set before it is shared.
  struct Push {
    uint64_t incarnation = 0;
    uint64_t lease = 0;  ///< 0: it is of the stream.
    uint64_t step = 0;
    size_t bytes = 0;
    ps::TrainingTotals totals;
  };
  enum class Stage { kPushing, kPulling, kDelivered };

  Push push;
  uint64_t snapshot = 0;

  std::timed_mutex mutex;  ///< For the rest.
  Stage stage = Stage::kPulling;
  Reading reading;
  uint64_t incarnation = 0;
  ps::Pending pending;
  std::optional<ps::Answer> answer;
  std::optional<ClientError> failure;
  Result result;
};

namespace {

using Cause = ClientError::Cause;
using Stage = Request::Stage;

constexpr size_t kMaxPushesInFlight = 16;
constexpr size_t kMaxBytesInFlight = kGiB;

}  // namespace

template <typename Handle>
void Connection::require_own(const Handle* handle) const {
  if (handle == nullptr) throw BadInput("a request has a part that names no table or tensor");
  if (handle->connection.get() != this) throw BadInput("{} is a handle of another client", quote(handle->name));
}

Future Connection::pull(const Table& table, std::span<const Key> ids, uint64_t snapshot) {
  return start_pull({current_view(patience()), table, ids, session_.client().pool()}, snapshot);
}

Future Connection::pull(std::span<const Target> targets, uint64_t snapshot) {
  for (const Target& target : targets) require_own(target.tensor);
  return start_pull({current_view(patience()), targets, session_.client().pool()}, snapshot);
}

Future Connection::start_pull(Reading reading, uint64_t snapshot) {
  auto request = make_fork_safe<Request>();
  request->snapshot = snapshot;
  request->incarnation = reading.route()->view()->incarnation;
  request->pending = snapshot == 0
                         ? session_.client().pull(reading.route(), {}, job_.train.narrow_wire && options_.is_trainer)
                         : session_.client().pull(reading.route(), {ps::Moment::Kind::kSnapshot, snapshot});
  request->reading = std::move(reading);
  return future_of(std::move(request));
}

Future Connection::push(const Step& step) {
  for (const Step::Rows& rows : step.rows) require_own(rows.table);
  for (const Step::Dense& dense : step.tensors) require_own(dense.tensor);
  for (const Target& target : step.into) require_own(target.tensor);
  auto request = make_fork_safe<Request>();
  if (step.batch != nullptr && session_.has_done_its_work()) {
    request->stage = Stage::kDelivered;
    return future_of(std::move(request));
  }

  const Patience limit = patience();
  reap({});
  limit.wait_for("the servers to answer earlier pushes", [this](Duration longest) {
    const auto has_room = [this] {
      const std::lock_guard lock(mutex_);
      return in_flight_.size() < kMaxPushesInFlight && bytes_in_flight_ < kMaxBytesInFlight;
    };
    if (!has_room()) reap(longest);
    return has_room();
  });
  const ViewPtr view = current_view(limit);
  BufferPool& pool = session_.client().pool();
  Gradients gradients(view, step, pool);
  if (!step.into.empty()) request->reading = {view, step.into, pool};

  ps::Push push{.samples = step.samples.value_or(step.batch == nullptr ? 0 : step.batch->indices.size()),
                .skip = !admit(step, gradients),
                .narrow = job_.train.narrow_wire && options_.is_trainer,
                .basis = step.basis};
  if (!push.skip) {
    push.parts = std::move(gradients.parts);
    push.tunings = std::move(gradients.tunings);
  }
  for (const ps::Push::Part& part : push.parts) request->push.bytes += part.gradients.size();
  if (const auto& route = request->reading.route()) push.parts.push_back({route, {}, true, true});

  const std::lock_guard lock(mutex_);
  request->stage = Stage::kPushing;
  request->incarnation = request->push.incarnation = caught_up_->incarnation;
  if (step.batch == nullptr) {
    if (std::exchange(owes_notice_, false)) throw went_back();
    push.split = session_.stream();
    push.first = push.last = request->push.step = pushes_++;
  } else {
    request->push.lease = step.batch->lease;
    if (!batches_.name(*step.batch, push)) {
      request->answer = {.expired = true};
      return future_of(std::move(request));
    }
  }
  ps::TrainingTotals& totals = request->push.totals = time_step();
  session_.client().tracer().add(monitor::Activity::kCompute, last_push_ - from_seconds(totals.compute_seconds),
                                 last_push_, {push.split, push.first});
  totals.samples = push.skip ? 0 : push.samples;
  totals.loss = std::isfinite(step.loss) ? step.loss * static_cast<double>(totals.samples) : 0;
  request->result.skipped = push.skip;
  request->pending = session_.client().push(caught_up_, push);
  in_flight_.push_back(request);
  bytes_in_flight_ += request->push.bytes;
  return future_of(std::move(request));
}

bool Connection::admit(const Step& step, const Gradients& gradients) {
  const double clip_norm = step.clip_norm.value_or(job_.train.clip_norm);
  if (!(clip_norm >= 0)) throw BadInput("clip_norm cannot be {}", clip_norm);
  const bool finite = clip_if_finite({gradients.rows, gradients.weights}, gradients.observations, clip_norm);
  if (!finite && !step.skip_non_finite) {
    throw ClientError(Cause::kNonFinite, describe_non_finite(step) + "; nothing was pushed");
  }
  try {
    guard_.count(finite);
  } catch (const ps::JobError& error) {
    throw ClientError(Cause::kNonFinite, fmt::format("{} (in the last, {})", error.what(), describe_non_finite(step)));
  }
  if (!finite) log::warning("skipping a step: {}", describe_non_finite(step));
  return finite;
}

ps::TrainingTotals Connection::time_step() {
  const Time now = Clock::now();
  const Duration servers = std::exchange(waited_for_servers_, {});
  const Duration rest = now - std::exchange(last_push_, now) - servers - std::exchange(waited_for_batches_, {});
  return {
      .batches = 1, .compute_seconds = to_seconds(std::max(rest, Duration())), .server_seconds = to_seconds(servers)};
}

Future Connection::future_of(std::shared_ptr<Request> request) {
  Future future;
  future.connection_ = shared_from_this();
  future.request_ = std::move(request);
  return future;
}

bool Connection::settle(Request& request, Duration longest) {
  const std::unique_lock lock(request.mutex, longest);
  if (!lock) return false;
  if (request.answer || request.failure || request.stage == Stage::kDelivered) return true;
  if (!request.pending.wait_for(longest)) return false;
  try {
    request.answer = request.pending.get();
    if (request.stage == Stage::kPushing) account(request);
    if (!request.answer->dropped.empty()) request.failure = translate(ps::TableDropped(request.answer->dropped));
  } catch (const Error& error) {
    // The end of a job may overtake the acknowledgement of its last batch.
    if (request.push.lease != 0 && session_.has_done_its_work()) {
      request.stage = Stage::kDelivered;
      return true;
    }
    request.failure = translate(error);
    // No later push could be applied without this one.
    if (request.stage == Stage::kPushing) {
      session_.leave(ps::Blame::kMember, fmt::format("a push failed: {}", request.failure->what()));
    }
  }
  return true;
}

void Connection::account(Request& request) {
  const ps::Answer& answer = request.answer.value();
  if (answer.expired) return session_.release({.number = request.push.lease});
  request.result.applied = !request.result.skipped;
  request.result.staleness = answer.staleness;
  ps::TrainingTotals totals = request.push.totals;
  totals.staleness = totals.worst_staleness = answer.staleness;
  if (!answer.repeat) session_.count(totals);
}

Result Connection::finish(Request& request, const Patience& patience) {
  const absl::Cleanup count_wait = [this, began = Clock::now()] {
    const std::lock_guard lock(mutex_);
    waited_for_servers_ += Clock::now() - began;
  };
  while (true) {
    patience.wait_for("the servers", [&](Duration longest) { return settle(request, longest); });
    std::unique_lock lock(request.mutex);
    if (request.failure) throw ClientError(*request.failure);
    if (request.stage == Stage::kDelivered) return request.result;
    if (!request.answer) continue;
    if (request.answer->expired) {
      lock.unlock();
      resume(request, patience);
      continue;
    }
    const ps::Answer answer = std::move(*request.answer);
    const Reading reading = std::exchange(request.reading, {});
    const Buffer rows = shared_memory::make_private(reading.deliver(answer.values, delivered_));
    request.stage = Stage::kDelivered;
    request.answer.reset();
    request.result.rows = rows.as<float>();
    request.result.owner = make_fork_safe<Buffer>(rows);
    request.result.basis = answer.clocks;
    request.result.keys = reading.keys();
    request.result.unseen_keys = answer.unseen_keys;
  }
}

// After an expired answer: finds what has become of a push, and reads again what was to be read.
void Connection::resume(Request& request, const Patience& patience) {
  if (request.snapshot != 0) {
    throw ClientError(Cause::kExpired,
                      fmt::format("snapshot {} has been released, or was never pinned", request.snapshot));
  }
  std::unique_lock lock(request.mutex);
  const bool was_pushing = request.stage == Stage::kPushing;
  const bool leased = was_pushing && request.push.lease != 0;
  if (leased && (!request.reading.route() || session_.has_done_its_work())) {
    request.stage = Stage::kDelivered;
    return;
  }
  const uint64_t over = leased ? 0 : request.incarnation;
  lock.unlock();
  const ViewPtr view = current_view(patience, over);

  lock.lock();
  if (request.failure || !request.answer || !request.answer->expired) return;
  if (was_pushing && !leased) {
    const std::lock_guard stream(mutex_);
    if (request.push.step >= pushes_kept_) {
      owes_notice_ = false;
      request.failure = went_back();
      return;
    }
    request.result.applied = !request.result.skipped;
  }
  request.answer.reset();
  request.incarnation = view->incarnation;
  const auto& route = request.reading.route();
  if (const std::string dropped = route ? route->dropped_in(*view) : ""; !dropped.empty()) {
    request.failure = translate(ps::TableDropped(dropped));
    return;
  }
  request.stage = route ? Stage::kPulling : Stage::kDelivered;
  ps::Client& client = session_.client();
  if (route) request.pending = client.pull(std::make_shared<const ps::Route>(route->under(view, client.pool())));
}

void Connection::reap(Duration longest) {
  for (;; longest = {}) {
    std::unique_lock lock(mutex_);
    if (in_flight_.empty()) return;
    const std::shared_ptr<Request> oldest = in_flight_.front();
    lock.unlock();
    if (!settle(*oldest, longest)) return;

    const std::lock_guard settled(oldest->mutex);
    lock.lock();
    if (in_flight_.empty() || in_flight_.front() != oldest) continue;
    in_flight_.pop_front();
    bytes_in_flight_ -= oldest->push.bytes;
    if (oldest->push.lease == 0 && oldest->answer && oldest->answer->expired) lost_ = oldest->push.incarnation;
    const auto& failure = oldest->failure;
    if (!failure || failure->cause() == Cause::kWentBack || failure->cause() == Cause::kDropped) continue;
    in_flight_.clear();
    bytes_in_flight_ = 0;
    throw ClientError(*oldest->failure);
  }
}

void Connection::flush(const Patience& patience) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Request> last = in_flight_.empty() ? nullptr : in_flight_.back();
  lock.unlock();
  patience.wait_for("the servers to answer all pushes", [&](Duration longest) {
    reap(longest);
    const std::lock_guard look(mutex_);
    return std::ranges::find(in_flight_, last) == in_flight_.end();
  });

  lock.lock();
  const uint64_t lost = lost_;
  const bool unaccounted = lost >= caught_up_->incarnation;
  const bool has_stream = pushes_ > 0;
  lock.unlock();
  if (unaccounted || (has_stream && !session_.farewell())) current_view(patience, lost);
  lock.lock();
  if (std::exchange(owes_notice_, false)) throw went_back();
}

}  // namespace cistern::trainer
