#include "ps/coordinator/coordinator.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/net/envelope.h"

namespace cistern::ps {
namespace {

using namespace std::chrono_literals;
using Purpose = Charter::Purpose;

constexpr Duration kFarewell = 3s;
constexpr Duration kForever = Duration::max();

uint64_t evaluation_period(const Charter& charter, uint64_t total_steps) {
  if (charter.purpose != Purpose::kTrain || charter.eval_splits.empty()) return 0;
  return charter.evaluation.every_steps.value_or(divide_up(total_steps, 10));
}

std::string lacking(size_t have, size_t want, const char* role) {
  if (have >= want) return "";
  return fmt::format("{} of {} {}s, which `cistern {} --coordinator HOST:PORT` starts", want - have, want, role, role);
}

}  // namespace

Coordinator::Coordinator(net::Outbox& outbox, Charter charter, Recorder& recorder, Time now)
    : outbox_(outbox),
      charter_(std::move(charter)),
      recorder_(recorder),
      started_(now),
      catalog_(charter_),
      book_(charter_),
      snapshots_(charter_, recorder),
      progress_(charter_.progress.value_or(Ledger())),
      step_(progress_.total().batches),
      stepped_(now),
      announced_closed_(book_.closed()),
      evaluations_(evaluation_period(charter_, book_.total_steps()), step_),
      checkpoints_(charter_.saves ? charter_.checkpoint.every_steps : 0, step_),
      last_checkpoint_(now) {
  if (charter_.train.mode == Mode::kSync) {
    gate_.open_until(std::min(evaluations_.next_after(step_), checkpoints_.next_after(step_)));
  }
}

void Coordinator::stop(const std::string& reason) {
  if (phase_ >= Phase::kDisbanding || !stop_reason_.empty()) return;
  stop_reason_ = reason;
  if (phase_ < Phase::kRunning) return end({Verdict::Kind::kStopped, reason});
  log::info("stopping: {}", reason);
  phase_ = Phase::kFinishing;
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

void Coordinator::receive(const net::Peer& peer, const net::Message& message, Time now) {
  using Reply = wire::Reply::Status;
  const net::Header header(message);
  if (header->isHeartbeat()) return hear(peer, read_heartbeat(message), now);
  if (header->isStatus())
    return outbox_.send(peer, net::make_reply(header->getRequest(), Reply::OK, to_json(status(now))));
  if (header->isExited()) {
    hear_exit(header);
    return outbox_.send(peer, net::make_reply(header->getRequest(), Reply::OK));
  }
  if (header->isReply()) return;
  outbox_.send(peer, net::make_reply(header->getRequest(), Reply::REFUSED, "this is the coordinator, not a server"));
}

Time Coordinator::advance(Time now) {
  expire_members(now);
  try {
    lead(now);
  } catch (const Error& error) {
    fail(error.what());
  }
  if (phase_ == Phase::kDisbanding) disband(now);
  direct_servers();
  for (const uint64_t token : std::exchange(owed_, {})) {
    if (Seat* seat = roster_.find(token)) tell(*seat, true);
  }
  for (Seat* seat : roster_.present()) tell(*seat, false);
  return now + kHeartbeatInterval;
}

void Coordinator::lead(Time now) {
  if (phase_ == Phase::kGathering) gather(now);
  if (phase_ == Phase::kLoading) load(now);
  if (phase_ != Phase::kRunning && phase_ != Phase::kFinishing) return;
  read_progress(now);
  direct_evaluators(now);
  snapshots_.advance(server_reports(), *catalog_.view(), step_, now);
  if (phase_ == Phase::kRunning) run(now);
  if (phase_ == Phase::kFinishing) finish(now);
  direct_evaluators(now);
}

void Coordinator::gather(Time now) {
  std::vector<Seat*> servers = roster_.present();
  std::erase_if(servers, [](const Seat* seat) { return seat->role() != Role::kServer; });
  const std::string missing = lacking(servers.size(), charter_.cluster.servers, "server");
  wait_for(missing, kPatience, now);
  if (!missing.empty()) return;
  std::vector<std::string> addresses;
  for (size_t i = 0; i < charter_.cluster.servers; ++i) {
    servers_.push_back(servers[i]->token());
    addresses.push_back(servers[i]->last.identity.address);
  }
  catalog_.place_shards(addresses);
  phase_ = Phase::kLoading;
}

void Coordinator::load(Time now) {
  if (roster_.ready(Role::kServer).size() < servers_.size()) return wait_for("the servers to load", kForever, now);
  std::string missing = lacking(roster_.ready(Role::kTrainer).size(), charter_.awaited_trainers, "trainer");
  if (missing.empty()) {
    missing = lacking(roster_.ready(Role::kEvaluator).size(), charter_.awaited_evaluators, "evaluator");
  }
  wait_for(missing, kPatience, now);
  if (!missing.empty() || phase_ != Phase::kLoading) return;
  read_progress(now);
  if (rows_ != charter_.restored_rows && charter_.purpose != Purpose::kServe) {
    return fail(fmt::format("the servers loaded {} rows from {}, which has {}", rows_, charter_.restore_from,
                            charter_.restored_rows));
  }
  phase_ = Phase::kRunning;
  stepped_ = now;
  if (charter_.purpose == Purpose::kTrain) meter_.start(progress_.total(), book_.total_steps(), now);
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
  meter_.observe(applied, now);
  book_.observe(progress_);
}

void Coordinator::run(Time now) {
  if (charter_.purpose != Purpose::kServe && book_.is_done()) {
    phase_ = Phase::kFinishing;
    return;
  }
  if (charter_.purpose == Purpose::kTrain) {
    wait_for(roster_.ready(Role::kTrainer).empty() ? "a trainer; the job has none" : "", kForever, now);
    direct_trainers(now);
    record_training(false, now);
  }
  pin_what_is_due(now);
}

void Coordinator::pin_what_is_due(Time now) {
  bool evaluate = evaluations_.is_due(step_);
  const char* obstacle = nullptr;
  if (!snapshots_.has_room()) obstacle = "checkpoints are still being written";
  if (snapshots_.is_evaluating()) obstacle = "the evaluators are still busy with an earlier step";
  if (evaluate && roster_.ready(Role::kEvaluator).empty()) obstacle = "the job has no evaluator";
  if (evaluate && obstacle != nullptr) {
    snapshots_.skip_evaluation(step_, obstacle);
    evaluations_.served(step_);
    evaluate = false;
  }
  const Duration period = charter_.checkpoint.every;
  const bool by_time = charter_.saves && period != Duration() && now - last_checkpoint_ >= period;
  const bool keep = (checkpoints_.is_due(step_) || by_time) && snapshots_.has_room();

  if (evaluate || keep) {
    if (!servers_stand_still()) return;
    snapshots_.pin(evaluate, keep);
    if (evaluate) evaluations_.served(step_);
    if (keep) checkpoints_.served(step_);
    if (keep) last_checkpoint_ = now;
  }
  if (charter_.train.mode == Mode::kSync) {
    gate_.open_until(std::min(evaluations_.next_after(step_), checkpoints_.next_after(step_)));
  }
}

bool Coordinator::servers_stand_still() { return charter_.train.mode != Mode::kSync || gate_.hold(server_reports()); }

void Coordinator::finish(Time now) {
  bool trainers_remain = false;
  for (Seat* seat : roster_.present()) {
    if (seat->role() != Role::kTrainer) continue;
    seat->dismiss(Ending::kDone);
    trainers_remain = true;
  }
  if (!trainers_remain) record_training(true, now);

  const bool stopped = !stop_reason_.empty();
  const bool no_pool = roster_.ready(Role::kEvaluator).empty();
  if (stopped) snapshots_.cancel_evaluation("the job was stopped");
  if (no_pool && !final_pinned_) snapshots_.cancel_evaluation("the job has no evaluator");
  wait_for(no_pool && snapshots_.is_evaluating() ? "an evaluator; the job has none" : "", kForever, now);

  const bool wants_score = !stopped && !charter_.eval_splits.empty();
  const bool scored = snapshots_.latest() && snapshots_.latest()->step == step_;
  if (!final_pinned_) {
    if (!snapshots_.has_room() || snapshots_.is_evaluating() || !servers_stand_still()) return;
    snapshots_.pin(wants_score && !scored, charter_.saves);
    final_pinned_ = true;
  }
  if (!snapshots_.is_empty()) return;
  if (stopped) return end({Verdict::Kind::kStopped, stop_reason_});
  if (wants_score && !scored)
    return fail("the final weights could not be evaluated: " + snapshots_.last_attempt()->reason);
  end({});
}

void Coordinator::disband(Time now) {
  disband_by_ = std::min(disband_by_, now + kFarewell);
  const bool failed = verdict_->kind == Verdict::Kind::kFailed || verdict_->kind == Verdict::Kind::kBadInput;
  const std::vector<Seat*> present = roster_.present();
  for (Seat* seat : present) seat->dismiss(failed ? Ending::kFailed : Ending::kDone, failed ? "the job failed" : "");
  if (!present.empty() && now < disband_by_) return;
  try {
    record_training(true, now);
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  phase_ = Phase::kOver;
}

void Coordinator::record_training(bool last, Time now) {
  double learning_rate = 0;
  for (const ServerReport* server : server_reports()) learning_rate = std::max(learning_rate, server->rate);
  const auto record = meter_.take_record(last, learning_rate, now);
  if (!record) return;
  recorder_.record(*record);
  log::info("step {} of {}: loss {:.4f}, {} samples/s, staleness {:.1f}", record->step, book_.total_steps(),
            record->loss, format_count(static_cast<uint64_t>(record->samples_per_second)), record->staleness);
}

void Coordinator::wait_for(const std::string& what, Duration patience, Time now) {
  if (what != awaited_) {
    awaited_ = what;
    waiting_since_ = now;
    next_complaint_ = now + 5s;
  }
  if (what.empty()) return;
  const Duration waited = now - waiting_since_;
  if (waited > patience) return fail(fmt::format("gave up after waiting {} for {}", format_duration(waited), what));
  if (now < next_complaint_) return;
  log::warning("waiting for {} ({} so far)", what, format_duration(waited));
  next_complaint_ = now + std::min<Duration>(waited, 5min);
}

std::string Coordinator::state() const {
  switch (phase_) {
    case Phase::kGathering:
      return "waiting";
    case Phase::kLoading:
      return "loading";
    case Phase::kRunning:
      return charter_.purpose == Purpose::kServe ? "serving" : "training";
    case Phase::kFinishing:
      return snapshots_.is_evaluating() ? "evaluating" : "saving";
    default:
      if (verdict_->kind == Verdict::Kind::kSucceeded) return "succeeded";
      return verdict_->kind == Verdict::Kind::kStopped ? "stopped" : "failed";
  }
}

Status Coordinator::status(Time now) {
  Status status{.name = charter_.name,
                .state = state(),
                .applied = progress_.total(),
                .total_steps = book_.total_steps(),
                .rows = rows_,
                .seconds = to_seconds(now - started_),
                .evaluation = snapshots_.latest(),
                .best = snapshots_.best(),
                .checkpoint = snapshots_.last_checkpoint()};
  if (!awaited_.empty()) status.detail = "waiting for " + awaited_;
  if (verdict_) status.detail = verdict_->reason;
  meter_.describe(status);
  for (const Seat* seat : roster_.all()) {
    status.members.push_back(
        {seat->name, seat->last.identity, state_of(*seat), seat->last.server, seat->last.trainer.totals});
  }
  return status;
}

}  // namespace cistern::ps
