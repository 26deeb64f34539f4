#include "ps/client/dispatcher.h"

#include <algorithm>

namespace cistern::ps {
namespace {

using Kind = net::Outcome::Kind;

void reroute(std::shared_ptr<const Route>& route, const std::shared_ptr<const View>& view, BufferPool& pool) {
  if (route->view()->epoch != view->epoch) route = std::make_shared<const Route>(route->under(view, pool));
}

}  // namespace

void Dispatcher::follow(const Directive& directive, Time now) {
  leases_.emplace();
  for (const Lease& lease : directive.trainer.leases) leases_->push_back(lease.number);
  adopt(directive.view, now);
  std::vector<uint64_t> orphans;
  for (const auto& [number, request] : open_) {
    if (request.in_round && !has_lease(request)) orphans.push_back(number);
  }
  for (const uint64_t number : orphans) {
    exchange_.cancel(number);
    finish(number, {Kind::kExpired});
  }
}

void Dispatcher::pull(Pull pull, Done done, Time now) {
  const std::shared_ptr<const View> view = pull.route->view();
  const Moment moment = pull.moment;
  adopt(view, now);
  send({std::move(pull), view->incarnation, moment.lease, moment.kind == Moment::Kind::kRound, std::move(done)}, now);
}

void Dispatcher::push(const std::shared_ptr<const View>& view, Push push, Done done, Time now) {
  adopt(view, now);
  Request request{.incarnation = view->incarnation,
                  .lease = push.lease,
                  .in_round = push.round.has_value(),
                  .done = std::move(done)};
  if (!has_lease(request)) return request.done({{Kind::kExpired}});
  request.content = std::move(push);
  send(std::move(request), now);
}

void Dispatcher::announce(const Route& route) {
  if (route.view()->epoch != view_->epoch) return;
  for (const auto& [server, hint] : make_announcement(route).requests) outbox_.send(server, hint);
}

void Dispatcher::receive(const net::Peer& peer, const net::Message& message, Time now) {
  now_ = now;
  exchange_.receive(peer, message, now);
}

void Dispatcher::adopt(const std::shared_ptr<const View>& view, Time now) {
  if (view->version <= view_->version) return;
  const bool moved = view->epoch != view_->epoch;
  view_ = view;
  // In their first order, which is that of a split's batches.
  for (auto& [number, request] : std::exchange(open_, {})) {
    if (!moved && !leave_out_dropped(request)) {
      open_.emplace(number, std::move(request));
      continue;
    }
    exchange_.cancel(number);
    send(std::move(request), now);
  }
}

bool Dispatcher::leave_out_dropped(Request& request) {
  if (const auto* pull = std::get_if<Pull>(&request.content)) {
    request.dropped = pull->route->dropped_in(*view_);
    return !request.dropped.empty();
  }
  auto* push = std::get_if<Push>(&request.content);
  if (push == nullptr) return false;
  bool changed = false;
  for (Push::Part& part : push->parts) {
    std::string name = part.route->dropped_in(*view_);
    if (name.empty()) continue;
    changed = true;
    if (std::exchange(part.read_back, false)) request.dropped = std::move(name);
    auto [route, gradients] = part.route->without_dropped(view_, part.gradients, pool_);
    part.route = std::make_shared<const Route>(std::move(route));
    part.gradients = std::move(gradients);
  }
  return changed;
}

bool Dispatcher::has_lease(const Request& request) const {
  return request.lease == 0 || !leases_ || std::find(leases_->begin(), leases_->end(), request.lease) != leases_->end();
}

void Dispatcher::send(Request request, Time now) {
  now_ = now;
  if (request.incarnation != view_->incarnation || view_->servers.empty() ||
      (request.in_round && !has_lease(request))) {
    return request.done({{Kind::kExpired}});
  }
  if (leave_out_dropped(request) && std::holds_alternative<Pull>(request.content))
    return request.done({.outcome = {Kind::kAnswered}, .incarnation = request.incarnation, .dropped = request.dropped});
  const uint64_t number = ++calls_;
  net::Call call;
  try {
    if (auto* pull = std::get_if<Pull>(&request.content)) {
      reroute(pull->route, view_, pool_);
      call = make_pull(number, *pull);
    } else if (auto* push = std::get_if<Push>(&request.content)) {
      for (Push::Part& part : push->parts) reroute(part.route, view_, pool_);
      if (push->then_pull) reroute(push->then_pull, view_, pool_);
      call = make_push(number, *view_, *push, pool_);
    } else {
      call = make_commit(number, *view_, std::get<Commit>(request.content).rounds);
    }
  } catch (const BadInput& error) {
    return request.done({{Kind::kRefused, error.what()}});
  }
  open_.emplace(number, std::move(request));
  exchange_.start(
      std::move(call), [this, number](net::Outcome outcome) { finish(number, std::move(outcome)); }, now);
}

void Dispatcher::finish(uint64_t number, net::Outcome outcome) {
  const auto node = open_.extract(number);
  if (!node) return;
  const Request& request = node.mapped();
  Delivery delivery{.outcome = std::move(outcome), .incarnation = request.incarnation, .dropped = request.dropped};
  if (const auto* pull = std::get_if<Pull>(&request.content)) {
    delivery.route = pull->route;
    delivery.narrow = pull->narrow;
  } else if (const auto* push = std::get_if<Push>(&request.content)) {
    for (const Push::Part& part : push->parts) {
      if (part.read_back) delivery.route = part.route;
    }
    delivery.then_pull = push->then_pull;
    delivery.narrow = push->narrow;
    if (push->round && delivery.outcome.kind == Kind::kAnswered) {
      send({.content = Commit{push->round->number + 1},
            .incarnation = request.incarnation,
            .done = [](const Delivery&) {}},
           now_);
    }
  }
  request.done(std::move(delivery));
}

}  // namespace cistern::ps
