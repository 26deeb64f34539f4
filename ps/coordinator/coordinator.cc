#include "ps/coordinator/coordinator.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/log.h"
#include "ps/coordinator/steering.h"

namespace cistern::ps {
namespace {

using namespace std::chrono_literals;
using Purpose = Charter::Purpose;

constexpr Duration kFarewell = 3s;
constexpr Duration kFirstBackupsPatience = 30s;
constexpr Duration kUsualWait = 5s;
constexpr Duration kEntryLoading = 1min;  // Importing libraries and reading data usually take no longer.
constexpr Duration kReplacementPatience = 3s;
constexpr Duration kLateHeartbeat = 2 * kHeartbeatInterval;
constexpr Duration kLastPushPatience = 10s;
constexpr Duration kForever = Duration::max();
constexpr int kMostFinalPins = 4;
constexpr int kGenerationShift = 44;

}  // namespace

Coordinator::Coordinator(net::Outbox& outbox, Charter charter, Recorder& recorder, Time now)
    : outbox_(outbox),
      charter_(std::move(charter)),
      recorder_(recorder),
      started_(now),
      generation_(charter_.memo ? charter_.memo->generation + 1 : 0),
      numbers_(generation_ << kGenerationShift),
      roster_(numbers_),
      links_(outbox, charter_, roster_, numbers_),
      door_(outbox, charter_),
      wait_(charter_, links_),
      catalog_(charter_),
      layout_(charter_.memo ? charter_.memo->whereabouts : Whereabouts(), charter_.cluster.replicas, numbers_),
      liveness_(outbox, charter_, layout_),
      snapshots_(charter_, recorder, numbers_),
      gate_(charter_.train.mode, numbers_),
      has_begun_(catalog_.view()->epoch != 0),
      mapped_version_(layout_.leaders_version()),
      saved_(kNever, kNever),
      progress_(charter_.progress.value_or(Ledger())),
      step_(progress_.total().batches),
      total_steps_(total_steps(charter_)),
      stepped_(now) {
  if (!charter_.memo) return;
  setbacks_ = charter_.memo->setbacks;
  if (charter_.train_splits.empty()) charter_.data_fingerprint = charter_.memo->data_fingerprint;
  adopt_dataset();
  log::warning("taking over a running job from an earlier coordinator");
  for (const auto& [token, site] : layout_.whereabouts().sites) {
    roster_.add({token, Role::kServer, site.host, site.pid, site.address}, now);
  }
  if (layout_.is_dealt()) phase_ = Phase::kLoading;
}

void Coordinator::stop(const std::string& reason) { wind_down({Verdict::Kind::kStopped, reason}); }

void Coordinator::wind_down(Verdict verdict) {
  if (is_ending()) return;
  log::info("stopping: {}", verdict.reason);
  // Servers that are taken over have state to save, as soon as they have been heard.
  const bool failed_at_once = verdict.kind != Verdict::Kind::kStopped && step_ == 0;
  if ((phase_ < Phase::kRunning && !takes_over()) || failed_at_once) return end(std::move(verdict));
  early_end_ = std::move(verdict);
}

void Coordinator::abort(const std::string& reason) {
  fail(reason);
  disband_by_ = Time::min();
}

void Coordinator::fail(const std::string& reason, Verdict::Kind kind) { end({kind, reason}); }

void Coordinator::end(Verdict verdict) {
  if (phase_ >= Phase::kDisbanding) return;
  verdict_ = std::move(verdict);
  phase_ = Phase::kDisbanding;
}

Time Coordinator::advance(Time now) {
  if (now < next_pass_) return next_pass_;
  // A pass visits every member, so a large job has fewer of them.
  next_pass_ = now + report_gap();
  Time due = now + kHeartbeatInterval;
  try {
    expire_members(now);
    due = std::min(due, admit_servers(now));
    lead(now);
    if (phase_ < Phase::kDisbanding) direct_servers();
  } catch (const Error& error) {
    fail(error.what());
  }
  if (phase_ == Phase::kDisbanding) disband(now);
  for (const uint64_t token : std::exchange(owed_, {})) {
    if (Seat* seat = roster_.find(token)) tell(*seat, true);
  }
  for (Seat* seat : roster_.present()) tell(*seat, false);
  return due;
}

void Coordinator::lead(Time now) {
  if (phase_ == Phase::kGathering) gather(now);
  if (phase_ >= Phase::kDisbanding) return;
  commit_layout();
  if (phase_ == Phase::kLoading) load(now);
  const std::vector<const ServerReport*> servers = server_reports();
  if (course_ && !servers.empty()) {
    read_progress(now);
    direct_evaluators(now);
    snapshots_.advance(servers, *catalog_.view(), step_, now);
    // What is due comes after the move: no snapshot outlives a shard map.
    if (phase_ == Phase::kRunning) move_shards();
    if (phase_ == Phase::kRunning) run(now);
    if (phase_ == Phase::kFinishing) finish(now);
  }
  direct_trainers(now);
  direct_clients(now);
  direct_evaluators(now);
  commit_layout();
}

void Coordinator::gather(Time now) {
  // Once there has been a shard map, the job may have been scaled down, and any server will do.
  const uint32_t wanted = catalog_.view()->epoch != 0 ? 1 : charter_.cluster.servers;
  const std::string missing = wait_.lacking(layout_.whereabouts().sites.size(), wanted, Role::kServer);
  if (!missing.empty()) return wait_for(missing, is_service() ? kForever : kPatience, now);
  if (has_begun_) {
    // One outage may take several servers, and a replacement that is on its way saves a move.
    const auto is_silent = [now](const Seat* seat) {
      return seat->role() == Role::kServer && now - seat->heard > kLateHeartbeat;
    };
    wait_for("the servers that are left or replace those lost", kPatience, now);
    if (now - wait_.since() < kReplacementPatience && staying(Role::kServer).size() < servers_before_loss_) return;
    if (std::ranges::any_of(roster_.present(), is_silent)) return;
  }
  wait_for("", kPatience, now);
  layout_.deal(charter_.cluster.shards);
  phase_ = Phase::kLoading;
}

void Coordinator::load(Time now) {
  if (server_reports().empty()) return wait_for("the servers to load", kForever, now);
  if (!has_begun_) {
    move_shards();
    if (charter_.cluster.replicas > 1 && moves_left_ > 0 && now - started_ < kFirstBackupsPatience) return;
    const size_t trainers = roster_.ready(Role::kTrainer).size();
    if (!charter_.train.entry.empty() && trainers < charter_.awaited_trainers) {
      return wait_for("train.entry to load and declare its dataset in each trainer", kPatience, now);
    }
    std::string missing = wait_.lacking(trainers, charter_.awaited_trainers, Role::kTrainer);
    if (missing.empty())
      missing = wait_.lacking(roster_.ready(Role::kEvaluator).size(), charter_.awaited_evaluators, Role::kEvaluator);
    if (!missing.empty()) return wait_for(missing, kPatience, now);
  }
  if (charter_.purpose == Purpose::kTrain && charter_.train_splits.empty()) {
    return wait_for("a trainer to declare its dataset", kPatience, now);
  }
  wait_for("", kForever, now);
  read_progress(now);
  if (!has_begun_ && rows_ != charter_.restored_rows.value_or(rows_) && charter_.purpose != Purpose::kServe) {
    return fail(fmt::format("the servers loaded {} rows from {}, which has {}", rows_, charter_.restore_from,
                            *charter_.restored_rows));
  }
  if (layout_.shares_hosts())
    log::warning("there are too few hosts to keep each shard's copies apart; they survive a server, but not its host");
  course_.emplace(Course{{charter_, progress_, numbers_}, {charter_, snapshots_, gate_, step_, now}});
  // The last coordinator may have died in the middle of a checkpoint, or before one that was due.
  const CheckpointConfig& saving = charter_.checkpoint;
  const bool saves_regularly = charter_.saves && (saving.every_steps != 0 || saving.every != Duration());
  if (takes_over() && saves_regularly && (step_ > 0 || is_service())) course_->timetable.owe_checkpoint();
  if (is_service()) setbacks_in_a_row_ = 0;  // It need not take a step between two losses.
  phase_ = Phase::kRunning;
  has_begun_ = true;
  stepped_ = now;
  if (total_steps_ > 0) meter_.start(progress_.total(), total_steps_, now);
}

void Coordinator::read_progress(Time now) {
  std::vector<const Ledger*> ledgers;
  rows_ = 0;
  for (const ServerReport* server : server_reports()) {
    ledgers.push_back(&server->progress);
    rows_ += server->rows;
  }
  progress_ = common_progress(ledgers);
  const Tally applied = progress_.total();
  if (applied.batches != step_) stepped_ = now;
  step_ = applied.batches;
  if (!course_) return;
  meter_.observe(applied, now);
  course_->training.book().observe(progress_);
}

void Coordinator::run(Time now) {
  if (charter_.purpose == Purpose::kTrain) {
    const bool held = course_->timetable.awaits_evaluation(step_);
    if (held) stepped_ = now;  // The trainers are not to blame.
    const std::string no_evaluator = held ? none_of(Role::kEvaluator) : "";
    wait_for(no_evaluator.empty() ? none_of(Role::kTrainer) : no_evaluator, kForever, now);
    const auto& last = snapshots_.last_attempt();
    if (held && last && last->result == EvaluationRecord::Result::kFailed)
      wind_down({Verdict::Kind::kFailed, "the evaluation that training waits for has failed: " + last->reason});
  }
  // A service would otherwise add to its records for as long as clients come.
  if (!is_service() || !course_->training.book().is_done()) record_training(false, now);
  if (layout_.is_frozen()) return;
  if (early_end_ || stops_early() || (charter_.purpose != Purpose::kServe && course_->training.book().is_done())) {
    phase_ = Phase::kFinishing;
    return;
  }
  if (all_servers_retire()) return release_servers();
  course_->final_step.reset();
  Timetable::Obstacles obstacles;
  if (layout_.can_hand_over()) obstacles.to_pinning = "shards are waiting to move";
  if (roster_.ready(Role::kEvaluator).empty()) obstacles.to_evaluating = "the job has no evaluator";
  course_->timetable.advance(server_reports(), step_, obstacles, now);
}

bool Coordinator::stops_early() const { return has_stalled(charter_, snapshots_.trend()) && step_ < total_steps_; }

void Coordinator::finish(Time now) {
  const bool stopped = early_end_.has_value();
  // The trainers stay for as long as the job might go back to an earlier step.
  const bool needs_trainers = !stopped && snapshots_.saved_step() != step_;
  for (Seat* seat : roster_.present()) {
    if (!needs_trainers && seat->role() == Role::kTrainer) seat->dismiss(Ending::kDone);
  }
  if (trainers_have_paused()) record_training(true, now);

  const bool no_pool = roster_.ready(Role::kEvaluator).empty();
  if (stopped) snapshots_.cancel_evaluation("the job was stopped");
  if (no_pool && !course_->final_step) snapshots_.cancel_evaluation("the job has no evaluator");
  wait_for(snapshots_.is_evaluating() ? none_of(Role::kEvaluator) : "", kForever, now);

  const bool wants_score = !stopped && !charter_.eval_splits.empty();
  const bool scored = snapshots_.latest() && snapshots_.latest()->step >= course_->final_step.value_or(step_);
  if (!course_->final_step) {
    // Pushes under the leases that an early stop has ended may still be on their way.
    const bool may_move = !stopped && stops_early() && charter_.train.mode == Mode::kAsync;
    if (may_move && now - stepped_ < (trainers_have_paused() ? kLateHeartbeat : kLastPushPatience)) return;
    if (!snapshots_.has_room() || snapshots_.is_evaluating() || !gate_.hold(server_reports())) return;
    snapshots_.pin(wants_score && !scored, charter_.saves);
    course_->final_step = step_;
    ++course_->final_pins;
  }
  if (!snapshots_.is_empty()) return;
  if (stopped) return end(*early_end_);
  // A push that came later than was waited for calls for another final snapshot.
  if (has_stalled(charter_, snapshots_.trend()) && course_->final_pins < kMostFinalPins) {
    const uint64_t saved = snapshots_.saved_step();
    if (saved != kNever && saved > step_) return;  // The reports are behind.
    if (step_ > *course_->final_step) return course_->final_step.reset();
  }
  if (wants_score && !scored) {
    return fail("the final weights could not be evaluated: " + snapshots_.last_attempt().value().reason);
  }
  if (!stops_early()) return end({});
  const Trend& trend = snapshots_.trend();
  end({.reason = fmt::format("stopped early: {} has not improved on {:.6g} in {} evaluations", trend.metric,
                             trend.best.value_or(0), trend.since_best)});
  log::info("{}", verdict_->reason);
}

void Coordinator::disband(Time now) {
  const auto try_to = [](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
  };
  // Only the memo knows what a service has created and dropped since its last checkpoint.
  const bool needs_memo = is_service() && !snapshots_.has_saved_tables_of(*catalog_.view());
  if (!needs_memo && (disband_by_ == Time::max() || disband_by_ == Time::min()))
    try_to([this] { recorder_.forget_memo(); });
  disband_by_ = std::min(disband_by_, now + kFarewell);
  const bool failed = verdict_->kind == Verdict::Kind::kFailed || verdict_->kind == Verdict::Kind::kBadInput;
  const std::vector<Seat*> present = roster_.present();
  for (Seat* seat : present) {
    // A client's user may not see this process's log.
    const std::string cause = seat->last.identity.role == Role::kClient ? ": " + verdict_->reason : "";
    seat->dismiss(failed ? Ending::kFailed : Ending::kDone, failed ? "the job failed" + cause : "");
  }
  if (!present.empty() && now < disband_by_) return;
  try_to([&] { record_training(true, now); });
  phase_ = Phase::kOver;
}

void Coordinator::record_training(bool last, Time now) {
  double learning_rate = 0;
  for (const ServerReport* server : server_reports()) learning_rate = std::max(learning_rate, server->rate);
  const auto record = meter_.take_record(last, learning_rate, now);
  if (!record) return;
  recorder_.record(*record);
  log::info("step {} of {}: loss {:.4f}, {} samples/s, staleness {:.1f}", record->step, total_steps_, record->loss,
            format_rate(record->samples_per_second), record->staleness);
}

void Coordinator::wait_for(const std::string& what, Duration patience, Time now) {
  const bool entries_load = phase_ == Phase::kLoading && !charter_.train.entry.empty();
  const std::string failure = wait_.note(what, patience, entries_load ? kEntryLoading : kUsualWait, now);
  if (!failure.empty()) fail(failure);
}

std::string Coordinator::none_of(Role role) { return roster_.ready(role).empty() ? wait_.first_of(role) : ""; }

}  // namespace cistern::ps
