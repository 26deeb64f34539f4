#include "ps/server/server.h"

#include <utility>

namespace cistern::ps {
namespace {

using Status = wire::Reply::Status;

constexpr Duration kReportInterval = kHeartbeatInterval / 4;

std::optional<wire::Stamp::Reader> client_stamp(const net::Header& header) {
  if (header->isPull()) return header->getPull().getStamp();
  if (header->isPush()) return header->getPush().getStamp();
  if (header->isAnnounce()) return header->getAnnounce().getStamp();
  if (header->isCommit()) return header->getCommit().getStamp();
  return std::nullopt;
}

}  // namespace

void Server::obey(const Directive& directive, Time now) {
  report_gap_ = directive.report_gap;
  nameplate_ = {directive.token, directive.name, directive.job};
  const std::shared_ptr<const View> before = std::exchange(view_, directive.view);
  if (view_->incarnation != before->incarnation) {
    state_.reset();
    orders_ = {};
    report_waits_ = false;
  }
  if (view_->servers.empty()) return;
  if (!state_) begin_incarnation(directive.server.duties);
  if (view_ == before && directive.server == orders_) return;
  note_request();
  if (view_ != before && state_->holdings.declare(*view_)) state_->desk.forget_dropped();
  follow(directive.server, view_->epoch != before->epoch, now);
}

void Server::begin_incarnation(const Duties& duties) {
  StoreOptions store{.shard_count = static_cast<uint32_t>(view_->owners.size()),
                     .shards = duties.leads,
                     .seed = view_->seed,
                     .workers = options_.workers,
                     .memory_budget = view_->server_memory,
                     .data_dir = options_.data_dir,
                     .direct_io = view_->direct_io,
                     .wake = options_.wake};
  state_.emplace(outbox_, std::move(store), *view_, options_.tracer);
}

void Server::follow(const ServerOrders& orders, bool new_map, Time now) {
  Incarnation& state = *state_;
  if (new_map || orders.duties.leads != orders_.duties.leads) {
    state.replicator.drop_waiters();
    state.desk.start_afresh();
    report_waits_ = false;
  }
  state.pins.follow(orders.pins);
  state.replicator.follow(orders.duties, view_);
  if (orders.duties.version != orders_.duties.version) {
    state.holdings.take(orders.duties);
    state.intake.follow(orders.duties);
    if (orders_.duties.frozen) longest_hold_ = std::max(longest_hold_, now - frozen_since_);
    if (!orders_.duties.frozen) frozen_since_ = now;
  }
  // Closing comes before pinning, so shards that pin under the same orders agree on what is closed.
  state.holdings.close(orders.closed);
  state.desk.follow(orders);
  // Only changes that the coordinator waits on are confirmed at once; confirming all would keep both sides busy.
  urgent_ |= state.pins.advance() || orders.gate_version != orders_.gate_version ||
             orders.duties.version != orders_.duties.version;
  orders_ = orders;
}

void Server::receive(const net::Peer& peer, const net::Message& message, Time now) {
  if (failure_) return;
  note_request();
  const net::Header header(message);
  try {
    route(peer, header, message, now);
  } catch (const Error&) {
    failure_ = std::current_exception();
  } catch (const std::bad_alloc&) {
    failure_ = std::make_exception_ptr(Error("out of memory; lower cluster.server_memory or add servers"));
  }
}

Time Server::advance(Time now) {
  if (failure_) std::rethrow_exception(failure_);
  if (!state_) return Time::max();
  Incarnation& state = *state_;
  urgent_ |= state.pins.advance();
  urgent_ |= state.intake.advance();
  state.desk.advance(now);
  const Time due = state.replicator.advance(now);
  state.desk.advance(now);
  urgent_ |= state.desk.take_news();
  report(now);
  return std::min(due, std::max(next_report_, now + kReportInterval / 4));
}

void Server::route(const net::Peer& peer, const net::Header& header, const net::Message& message, Time now) {
  const Caller caller{peer, header->getRequest()};
  if (const auto stamp = client_stamp(header)) {
    if (admit(caller, *stamp, true)) state_->desk.receive(caller, header, message, now);
  } else if (header->isForward() && net::is_guest(peer)) {
    outbox_.send(peer, net::make_reply(caller.request, Status::REFUSED, "a client's key cannot feed a backup"));
  } else if (header->isForward()) {
    if (admit(caller, header->getForward().getStamp(), false))
      state_->intake.receive(caller, header->getForward(), message);
  } else if (header->isHail()) {
    outbox_.send(peer, nameplate_.answer(caller.request, header->getHail(), !net::is_guest(peer)));
  } else if (!header->isReply()) {
    outbox_.send(peer,
                 net::make_reply(caller.request, Status::REFUSED, "this is a server; use the coordinator's address"));
  } else if (state_) {
    state_->replicator.receive(peer, message, now);
  }
}

bool Server::admit(const Caller& caller, wire::Stamp::Reader stamp, bool needs_this_map) {
  const auto turn_away = [&](Status status, const char* reason) {
    outbox_.send(caller.peer, net::make_reply(caller.request, status, reason));
    return false;
  };
  if (view_->version != 0 && stamp.getIncarnation() >> 32 != view_->run())
    return turn_away(Status::EXPIRED, "it serves another run");
  if (stamp.getViewVersion() > view_->version)
    return turn_away(Status::AGAIN, "it has not yet heard from the coordinator");
  if (stamp.getIncarnation() != view_->incarnation)
    return turn_away(Status::EXPIRED, "the job has gone back to a checkpoint");
  if (!state_) return turn_away(Status::AGAIN, "it holds no shard yet");
  if (needs_this_map && (stamp.getEpoch() != view_->epoch || state_->holdings.leads().empty())) {
    return turn_away(Status::AGAIN, "the shard map has changed, and the coordinator has not yet told this client");
  }
  return true;
}

void Server::note_request() {
  was_asked_ = true;
  next_report_ = std::min(next_report_, last_report_ + kReportInterval);
}

void Server::report(Time now) {
  // A stalled feed is what a waiting report waits for, so that news cannot wait with it.
  if (auto stalled = state_->replicator.stalled_feeds(); stalled != published_.stalled_feeds) {
    published_.stalled_feeds = std::move(stalled);
    options_.publish(published_, true);
  }
  // A report lists every open split, so none is made that a heartbeat could not yet carry.
  if (report_waits_ || now < last_report_ + report_gap_ || (!urgent_ && now < next_report_)) return;
  last_report_ = now;
  ServerReport report{.ready = true,
                      .gate_version = orders_.gate_version,
                      .duties_version = orders_.duties.version,
                      .longest_hold_seconds = to_seconds(longest_hold_)};
  report.settled_version = state_->replicator.oldest_view_version();
  state_->holdings.describe(report);
  state_->pins.describe(report);
  state_->desk.describe(report);
  next_report_ = now + (std::exchange(was_asked_, false) ? kReportInterval : kHeartbeatInterval);
  report_waits_ = true;
  state_->replicator.when_replicated(
      [this, report = std::move(report), urgent = std::exchange(urgent_, false)]() mutable {
        report.stalled_feeds = published_.stalled_feeds;
        published_ = std::move(report);
        report_waits_ = false;
        options_.publish(published_, urgent);
      });
}

}  // namespace cistern::ps
