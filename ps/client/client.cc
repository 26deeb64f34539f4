#include "ps/client/client.h"

#include "common/base/error.h"

namespace cistern::ps {

Client::Client(Tap tap) : tap_(std::move(tap)) { loop_.start(exchange_); }

Client::~Client() {
  abort("the client was closed");
  loop_.join();
}

Pending Client::pull(const std::shared_ptr<const Route>& route, Moment moment) {
  return {start(make_pull(++calls_, *route, moment), [](bool) {}), route, pool_};
}

void Client::announce(const Route& route) {
  loop_.post([this, call = make_announcement(route)](Time) {
    for (const auto& [server, hint] : call.requests) send(server, hint);
  });
}

Pending Client::push(const std::shared_ptr<const View>& view, const Push& push) {
  std::shared_ptr<const Route> read_back;
  for (const Push::Part& part : push.parts) {
    if (part.read_back) read_back = part.route;
  }
  auto then = [this, view, round = push.round](bool answered) {
    if (answered && round) {
      exchange_.start(
          make_commit(++calls_, *view, round->number + 1), [](const net::Outcome&) {}, Clock::now());
    }
  };
  return {start(make_push(++calls_, *view, push, pool_), std::move(then)), read_back, pool_};
}

void Client::abort(const std::string& reason) {
  loop_.post([this, reason](Time) { exchange_.abort(reason); });
}

void Client::send(const net::Peer& peer, const net::Message& message) {
  try {
    tap_ ? tap_(peer, message, loop_) : loop_.send(peer, message);
  } catch (const Error& error) {
    abort(error.what());
  }
}

std::future<net::Outcome> Client::start(net::Call call, std::function<void(bool answered)> then) {
  auto promise = std::make_shared<std::promise<net::Outcome>>();
  auto future = promise->get_future();
  auto done = [promise, then = std::move(then)](net::Outcome outcome) {
    const bool answered = outcome.kind == net::Outcome::Kind::kAnswered;
    promise->set_value(std::move(outcome));
    then(answered);
  };
  loop_.post([this, call = std::move(call), done = std::move(done)](Time now) mutable {
    exchange_.start(std::move(call), std::move(done), now);
  });
  return future;
}

}  // namespace cistern::ps
