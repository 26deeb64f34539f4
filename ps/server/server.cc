#include "ps/server/server.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/log.h"
#include "ps/client/wire_values.h"

namespace cistern::ps {
namespace {

constexpr size_t kMaxWaitingCallers = 65536;
constexpr Duration kReportInterval = kHeartbeatInterval / 4;

}  // namespace

Server::Server(net::Outbox& outbox, ServerOptions options) : outbox_(outbox), options_(std::move(options)) {}

void Server::obey(const Directive& directive) {
  if (directive.view->version > view_->version) {
    view_ = directive.view;
    holdings_ ? holdings_->declare(*view_) : open_holdings();
  }
  if (!holdings_ || directive.server == orders_) return;
  // Only changes that the coordinator waits on are confirmed at once; confirming all would keep both sides busy.
  urgent_ |= directive.server.pins != orders_.pins || directive.server.gate_version != orders_.gate_version;
  orders_ = directive.server;
  holdings_->follow(orders_);
  std::erase_if(fences_, [this](const auto& fence) { return orders_.closed.contains(fence.first); });
  rounds_committed_ = std::max(rounds_committed_, orders_.rounds_committed);
  note_progress(false);
  apply_round();
}

void Server::open_holdings() {
  StoreOptions store{.shard_count = static_cast<uint32_t>(view_->owners.size()),
                     .seed = view_->seed,
                     .workers = options_.workers,
                     .memory_budget = view_->server_memory,
                     .data_dir = options_.data_dir,
                     .direct_io = view_->direct_io,
                     .wake = options_.wake};
  for (ShardId shard = 0; shard < view_->owners.size(); ++shard) {
    if (view_->servers[view_->owners[shard]] == options_.address) store.shards.push_back(shard);
  }
  if (store.shards.empty()) return;
  log::debug("holding {} of {} shards", store.shards.size(), store.shard_count);
  holdings_.emplace(std::move(store), *view_);
  urgent_ = true;
}

void Server::receive(const net::Peer& peer, const net::Message& message, Time) {
  if (failure_) return;
  const net::Header header(message);
  const Caller caller{peer, header->getRequest()};
  try {
    serve(caller, header, message);
  } catch (const Error&) {
    failure_ = std::current_exception();
  } catch (const std::bad_alloc&) {
    failure_ = std::make_exception_ptr(Error("out of memory; lower cluster.server_memory or add servers"));
  }
}

Time Server::advance(Time now) {
  if (failure_) std::rethrow_exception(failure_);
  if (!holdings_) return Time::max();
  urgent_ |= holdings_->advance();
  serve_those_ready();
  if (urgent_ || now >= next_report_) {
    ServerReport report{.ready = true, .gate_version = orders_.gate_version, .keys_served = keys_served_};
    holdings_->describe(report);
    uses_disk_ = report.hit_rate < 1;
    options_.publish(std::move(report), std::exchange(urgent_, false));
    next_report_ = now + kReportInterval;
  }
  return next_report_;
}

void Server::serve(const Caller& caller, const net::Header& header, const net::Message& message) {
  // Only reading a request may refuse it. What is thrown after that is the store's failure, and ends the server.
  const auto checked = [&](auto read, auto in) -> std::optional<decltype(read(in, message, holdings_->store()))> {
    if (!admit(caller, in.getStamp())) return std::nullopt;
    try {
      return read(in, message, holdings_->store());
    } catch (const BadInput& error) {
      reply(caller, Status::REFUSED, error.what());
      return std::nullopt;
    }
  };
  if (header->isPull()) {
    if (auto pull = checked(read_pull, header->getPull())) admit_to_waiting_room({caller, std::move(*pull)});
  } else if (header->isPush()) {
    if (auto push = checked([this](const auto&... given) { return read_push(given..., pool_); }, header->getPush()))
      admit_to_waiting_room({caller, std::move(*push)});
  } else if (header->isAnnounce()) {
    if (const auto pull = checked(read_pull, header->getAnnounce())) holdings_->store().announce(pull->rows.list());
  } else if (header->isCommit()) {
    if (!admit(caller, header->getCommit().getStamp())) return;
    rounds_committed_ = std::max(rounds_committed_, header->getCommit().getRounds());
    reply(caller, Status::OK);
    apply_round();
  } else if (!header->isReply()) {
    reply(caller, Status::REFUSED, "this is a server; use the coordinator's address");
  }
}

bool Server::admit(const Caller& caller, wire::Stamp::Reader stamp) {
  const bool other_job = view_->incarnation != 0 && stamp.getIncarnation() != view_->incarnation;
  if (other_job || stamp.getEpoch() < view_->epoch) {
    reply(caller, Status::EXPIRED, other_job ? "it serves another run" : "the shard map has changed");
    return false;
  }
  if (!holdings_ || stamp.getViewVersion() > view_->version) {
    reply(caller, Status::AGAIN, "it has not yet heard from the coordinator");
    return false;
  }
  return true;
}

void Server::admit_to_waiting_room(Waiting waiting) {
  const Caller caller = waiting.caller;
  if (waiting_room_.holds(caller)) return reply(caller, Status::HELD, "it is waiting for its disk");
  if (waiting_room_.is_full()) return reply(caller, Status::AGAIN, "too many requests are waiting for its disk");
  const auto* pull = std::get_if<PullRequest>(&waiting.request);
  if (pull != nullptr && pull->snapshot && !holdings_->is_pinned(*pull->snapshot)) return serve_pull(caller, *pull);
  waiting_room_.add(std::move(waiting), holdings_->store());
  serve_those_ready();
}

void Server::serve_those_ready() {
  while (auto next = waiting_room_.take_ready(holdings_->store())) {
    if (auto* pull = std::get_if<PullRequest>(&next->request)) {
      serve_pull(next->caller, std::move(*pull));
    } else {
      serve_push(next->caller, std::get<PushRequest>(std::move(next->request)));
    }
  }
}

void Server::serve_pull(const Caller& caller, PullRequest pull) {
  if (pull.snapshot && !holdings_->is_pinned(*pull.snapshot)) {
    return reply(caller, Status::EXPIRED, "the snapshot has been released");
  }
  if (!pull.round || *pull.round == holdings_->rounds()) return answer_pull(caller, pull);
  if (*pull.round < holdings_->rounds()) return reply(caller, Status::EXPIRED, "the round is over");

  const auto is_this = [&](const HeldPull& held) { return held.caller == caller; };
  if (std::any_of(held_pulls_.begin(), held_pulls_.end(), is_this)) {
    return reply(caller, Status::HELD, fmt::format("round {} is not yet whole", holdings_->rounds()));
  }
  if (held_pulls_.size() >= kMaxWaitingCallers) return reply(caller, Status::AGAIN, "too many pulls are waiting");
  held_pulls_.push_back({caller, std::move(pull)});
}

void Server::serve_push(const Caller& caller, PushRequest push) {
  if (holdings_->is_closed(push.split)) {
    if (push.split >= kFirstStream) return reply(caller, Status::EXPIRED, "the coordinator has given up this client");
    return acknowledge(caller, &push, true);
  }
  uint64_t& fence = fences_[push.split];
  if (push.lease < fence) return reply(caller, Status::EXPIRED, "the split has gone to another trainer");
  fence = push.lease;

  switch (holdings_->judge(push)) {
    case Ledger::Verdict::kRepeat:
      return acknowledge(caller, &push, true);
    case Ledger::Verdict::kEarly:
      return reply(caller, Status::AGAIN, "an earlier batch of the split has not arrived");
    case Ledger::Verdict::kOverlap:
      return reply(caller, Status::REFUSED, "only some of its batches are new");
    case Ledger::Verdict::kNext:
      break;
  }
  if (push.round) return gather(caller, std::move(push));
  const uint64_t staleness = holdings_->clock() - std::min(push.basis.value_or(kNever), holdings_->clock());
  holdings_->apply(push, staleness);
  for (const PushRequest::Part& part : push.parts) keys_served_ += part.rows.list().keys.size();
  acknowledge(caller, &push, false, staleness);
  note_progress(push.ends_lease);
}

void Server::gather(const Caller& caller, PushRequest push) {
  if (push.round->number != holdings_->rounds() || round_callers_.size() >= kMaxWaitingCallers) {
    return reply(caller, Status::AGAIN, fmt::format("it is at round {}", holdings_->rounds()));
  }
  try {
    round_.add(std::move(push));
  } catch (const BadInput& error) {
    return reply(caller, Status::REFUSED, error.what());
  }
  if (std::find(round_callers_.begin(), round_callers_.end(), caller) != round_callers_.end()) {
    return reply(caller, Status::HELD, "other batches of the round have not arrived");
  }
  round_callers_.push_back(caller);
  if (!round_.is_whole()) return;
  for (const Caller& waiting : std::exchange(round_callers_, {})) acknowledge(waiting, nullptr, false);
  apply_round();
}

void Server::apply_round() {
  const bool allowed = holdings_->rounds() < rounds_committed_ && holdings_->clock() < orders_.step_limit;
  if (!round_.is_whole() || !allowed) return;
  const Round round = std::exchange(round_, {});
  holdings_->apply(round);
  const auto& pushes = round.pushes();
  note_progress(std::any_of(pushes.begin(), pushes.end(), [](const auto& lane) { return lane.second.ends_lease; }));
  std::erase_if(held_pulls_, [this](const HeldPull& held) {
    if (held.pull.round != holdings_->rounds()) return false;
    answer_pull(held.caller, held.pull);
    return true;
  });
}

void Server::answer_pull(const Caller& caller, const PullRequest& pull) {
  const Buffer values = pool_.take(pull.rows.floats * sizeof(float));
  net::Draft draft(caller.request);
  auto out = draft->initReply();
  if (pull.snapshot) {
    out.setUnseenKeys(holdings_->store().read(*pull.snapshot, pull.rows.list(), values.as<float>()));
  } else {
    holdings_->store().read(pull.rows.list(), values.as<float>());
  }
  keys_served_ += pull.rows.list().keys.size();
  out.setClock(holdings_->clock());
  outbox_.send(caller.peer, draft.finish({pull.narrow ? narrow(values, pool_) : values}));
}

void Server::acknowledge(const Caller& caller, const PushRequest* push, bool repeat, uint64_t staleness) {
  std::vector<Buffer> frames;
  for (size_t i = 0; push != nullptr && i < push->parts.size(); ++i) {
    if (!push->parts[i].read_back) continue;
    const CheckedKeys& rows = push->parts[i].rows;
    holdings_->store().read(rows.list(), frames.emplace_back(pool_.take(rows.floats * sizeof(float))).as<float>());
    if (push->narrow) frames.back() = narrow(frames.back(), pool_);
  }
  net::Draft draft(caller.request);
  auto out = draft->initReply();
  out.setClock(holdings_->clock());
  out.setStaleness(staleness);
  out.setRepeat(repeat);
  out.setUsesDisk(uses_disk_);
  if (push != nullptr && !push->delay.empty()) out.setText(push->delay);
  outbox_.send(caller.peer, draft.finish(std::move(frames)));
}

void Server::reply(const Caller& caller, Status status, const std::string& text) {
  outbox_.send(caller.peer, net::make_reply(caller.request, status, text));
}

void Server::note_progress(bool ends_lease) {
  urgent_ |= ends_lease || holdings_->clock() >= std::min(orders_.report_at_step, orders_.step_limit);
}

}  // namespace cistern::ps
