#include <algorithm>

#include "common/base/log.h"
#include "common/net/envelope.h"
#include "ps/coordinator/coordinator.h"

namespace cistern::ps {
namespace {

using Presence = Seat::Presence;

constexpr int kServerTimeoutFactor = 3;

std::string whereabouts(const Seat& seat) {
  return fmt::format("{} (pid {} on {})", seat.name, seat.last.identity.pid, seat.last.identity.host);
}

}  // namespace

void Coordinator::hear(const net::Peer& peer, Heartbeat heartbeat, Time now) {
  Seat* seat = roster_.find(heartbeat.identity.token);
  if (seat == nullptr) welcome(*(seat = &roster_.add(heartbeat.identity, now)));
  if (heartbeat.sequence <= seat->last.sequence) return;
  seat->peer = peer;
  owed_.push_back(seat->token());
  if (seat->presence != Presence::kPresent) return;

  const TrainingTotals& before = seat->last.trainer.totals;
  meter_.count(before, heartbeat.trainer.totals);
  if (heartbeat.trainer.totals.batches != before.batches) seat->progressed = now;
  seat->heard = now;
  seat->last = std::move(heartbeat);
  const Heartbeat& last = seat->last;
  seat->wanted.refusals = catalog_.declare(last.declarations);
  for (const uint64_t lease : last.trainer.released) book_.release(seat->token(), lease);

  if (last.draining) stop(whereabouts(*seat) + " was told to stop");
  if (!last.leaving) return;
  if (last.blame == Blame::kInput) fail(last.failure, Verdict::Kind::kBadInput);
  if (last.blame == Blame::kJob) fail(fmt::format("{} failed: {}", whereabouts(*seat), last.failure));
  const bool failed = last.blame != Blame::kNone;
  remove(*seat, failed ? Presence::kLost : Presence::kLeft, failed ? "failed: " + last.failure : "left");
}

void Coordinator::hear_exit(const net::Header& header) {
  const auto exited = header->getExited();
  const std::string host = exited.getHost();
  const std::string cause = exited.getCause();
  if (exited.getFatal()) fail(cause);
  for (Seat* seat : roster_.present()) {
    const Identity& identity = seat->last.identity;
    if (identity.pid == exited.getPid() && identity.host == host) remove(*seat, Presence::kLost, "is gone: " + cause);
  }
}

void Coordinator::welcome(Seat& seat) {
  const Identity& identity = seat.last.identity;
  log::info("{} joined{}", whereabouts(seat), identity.device.empty() ? "" : ", using " + identity.device);
  // The incarnation keeps this stream apart from those that a restored ledger knows.
  if (seat.role() == Role::kClient) seat.wanted.stream = kFirstStream | ((charter_.incarnation << 32) + seat.number);
  const bool needs_job = seat.role() == Role::kTrainer || seat.role() == Role::kEvaluator;
  if (needs_job && charter_.purpose == Charter::Purpose::kServe) {
    seat.dismiss(Ending::kFailed, "that coordinator has no job; start it with a job file");
  }
}

void Coordinator::remove(Seat& seat, Presence how, const std::string& reason) {
  const std::string news = fmt::format("{} {}", whereabouts(seat), reason);
  const bool expected = how == Presence::kLeft || phase_ >= Phase::kDisbanding;
  log::write(expected ? log::Level::kInfo : log::Level::kWarning, news);
  if (std::find(servers_.begin(), servers_.end(), seat.token()) != servers_.end()) {
    fail(news + "; its shards have no other copy, so go on from the last checkpoint with --resume");
  }
  seat.dismiss(how == Presence::kLeft ? Ending::kDone : Ending::kFailed, "the coordinator says that " + news);
  book_.release_all(seat.token());
  if (seat.wanted.stream != 0) book_.close_stream(seat.wanted.stream);
  if (Evaluation* evaluation = snapshots_.evaluation()) evaluation->forget(seat.token());
  roster_.depart(seat, how);
}

void Coordinator::expire_members(Time now) {
  const Duration lost = stalls_.lost_since_last(now);
  stepped_ = std::min(stepped_ + lost, now);
  for (Seat* seat : roster_.present()) {
    seat->heard = std::min(seat->heard + lost, now);
    seat->progressed = std::min(seat->progressed + lost, now);
    const Duration timeout = charter_.member_timeout * (seat->role() == Role::kServer ? kServerTimeoutFactor : 1);
    if (now - seat->heard > timeout) remove(*seat, Presence::kLost, "was silent for " + format_duration(timeout));
  }
}

void Coordinator::direct_servers() {
  if (phase_ >= Phase::kDisbanding) return;
  // Shards must agree on what is closed when they pin, or their ledgers could not be compared after a restore.
  if (!snapshots_.is_pinning()) announced_closed_ = book_.closed();
  ServerOrders orders{.closed = announced_closed_};
  orders.report_at_step =
      std::min({evaluations_.next_after(step_), checkpoints_.next_after(step_), meter_.awaited_step(), ramp_step_});
  gate_.write(orders);
  for (const ServerReport* server : server_reports()) {
    orders.rounds_committed = std::max(orders.rounds_committed, server->progress.rounds);
  }
  for (size_t server = 0; server < servers_.size(); ++server) {
    orders.pins = snapshots_.orders_for(server);
    roster_.find(servers_[server])->wanted.server = orders;
  }
}

void Coordinator::direct_trainers(Time now) {
  const bool sync = charter_.train.mode == Mode::kSync;
  for (Seat* seat : roster_.ready(Role::kTrainer)) {
    if (seat->wanted.trainer.leases.empty()) seat->progressed = now;
    // In `sync`, a trainer may rightly wait for as long as the others move.
    if (now - (sync ? std::max(seat->progressed, stepped_) : seat->progressed) > kPatience) {
      remove(*seat, Presence::kLost, "finished no batch in " + format_duration(kPatience));
    }
  }

  const std::vector<Seat*> trainers = roster_.ready(Role::kTrainer);
  if (const Evaluation* evaluation = charter_.evaluation.exclusive ? snapshots_.evaluation() : nullptr) {
    for (Seat* seat : trainers) {
      book_.release_all(seat->token());
      seat->wanted.trainer = {.pause = evaluation->snapshot()};
    }
    return;
  }
  const Ramp ramp(charter_.train, trainers.size(), step_);
  ramp_step_ = sync ? kNever : ramp.next_change();
  std::vector<uint64_t> tokens;
  for (size_t rank = 0; rank < trainers.size(); ++rank) {
    const TrainerReport& report = trainers[rank]->last.trainer;
    tokens.push_back(trainers[rank]->token());
    if (!sync && report.wants_lease && ramp.slots_of(rank) > 0) book_.grant(tokens.back(), report.lease_seen);
  }
  if (sync) book_.spread(tokens);
  for (size_t rank = 0; rank < trainers.size(); ++rank) {
    trainers[rank]->wanted.trainer = {book_.leases_of(tokens[rank], trainers[rank]->last.trainer.lease_seen),
                                      std::max(ramp.slots_of(rank), 1U) - 1, ramp.max_lag()};
  }
}

void Coordinator::direct_evaluators(Time now) {
  Evaluation* evaluation = snapshots_.evaluation();
  if (evaluation != nullptr && charter_.evaluation.exclusive) {
    for (const Seat* seat : roster_.present()) {
      if (seat->last.trainer.ready && seat->last.trainer.pause_kept != evaluation->snapshot()) return;
    }
  }
  for (Seat* seat : roster_.ready(Role::kEvaluator)) {
    seat->wanted.evaluator =
        evaluation ? evaluation->direct(seat->token(), seat->last.evaluator, now) : EvaluatorOrders();
    if (evaluation != nullptr && evaluation->is_overdue(seat->token(), now)) {
      remove(*seat, Presence::kLost, "finished no split in " + format_duration(Evaluation::kSplitDeadline));
    }
  }
}

void Coordinator::tell(Seat& seat, bool even_if_unchanged) {
  Directive& wanted = seat.wanted;
  const Directive& told = seat.told;
  wanted.view = catalog_.view();
  const bool changed = wanted.view != told.view || wanted.ending != told.ending || wanted.server != told.server ||
                       wanted.trainer != told.trainer || wanted.evaluator != told.evaluator;
  if (!changed && !even_if_unchanged) return;
  ++wanted.sequence;
  wanted.step = step_;
  seat.told = wanted;
  if (seat.last.view_version >= wanted.view->version) wanted.view = nullptr;
  outbox_.send(seat.peer, to_message(wanted));
}

std::string Coordinator::state_of(const Seat& seat) const {
  if (seat.presence != Presence::kPresent) return seat.presence == Presence::kLeft ? "left" : "lost";
  if (!seat.is_active()) return "leaving";
  if (seat.role() == Role::kClient) return "connected";
  if (seat.role() == Role::kServer && !servers_.empty() &&
      std::find(servers_.begin(), servers_.end(), seat.token()) == servers_.end()) {
    return "standby";
  }
  if (!seat.is_ready()) return "starting";
  if (seat.role() == Role::kServer) return "serving";
  return seat.wanted.trainer.leases.empty() && seat.wanted.evaluator.assignment == 0 ? "idle" : "working";
}

std::vector<const ServerReport*> Coordinator::server_reports() {
  std::vector<const ServerReport*> reports;
  for (const uint64_t token : servers_) {
    if (const Seat* seat = roster_.find(token)) reports.push_back(&seat->last.server);
  }
  return reports;
}

}  // namespace cistern::ps
