#include "common/net/exchange.h"

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/units.h"
#include "common/net/envelope.h"
#include "common/net/loop.h"

namespace cistern::net {
namespace {

using namespace std::chrono_literals;
using Status = wire::Reply::Status;

constexpr Duration kLongestSilencePause = 16s;
constexpr Duration kFirstBusyPause = 2ms;
constexpr Duration kLongestBusyPause = 250ms;
constexpr Duration kComplaintInterval = 20s;

}  // namespace

void Exchange::start(Call call, Done done, Time now) {
  if (!aborted_.empty()) return done({Outcome::Kind::kUnanswered, aborted_});
  if (open_.empty()) stalls_.lost_since_last(now);
  Open& open = open_[call.number] = {{}, call.patience, std::move(done)};
  auto requests = std::move(call.requests);
  for (auto& [peer, request] : requests) {
    outbox_.send(peer, request);
    open.legs.push_back({.peer = std::move(peer),
                         .request = std::move(request),
                         .waiting_since = now,
                         .resend_at = now + call.first_pause,
                         .complain_at = now + kComplaintInterval / 2,
                         .silence_pause = call.first_pause,
                         .busy_pause = kFirstBusyPause});
  }
  finish_if_answered(call.number);
}

void Exchange::abort(const std::string& reason) {
  if (aborted_.empty()) aborted_ = reason;
  while (!open_.empty()) finish(open_.begin()->first, {Outcome::Kind::kUnanswered, aborted_});
}

void Exchange::receive(const Peer& peer, const Message& message, Time now) {
  const Header header(message);
  const uint64_t number = header->getRequest();
  const auto open = open_.find(number);
  if (!header->isReply() || open == open_.end()) return;
  auto& legs = open->second.legs;
  const auto leg = std::find_if(legs.begin(), legs.end(), [&](const Leg& each) { return each.peer == peer; });
  if (leg == legs.end() || leg->answered) return;

  const auto reply = header->getReply();
  const std::string text = reply.getText();
  switch (reply.getStatus()) {
    case Status::OK:
      leg->reply = message;
      leg->answered = true;
      return finish_if_answered(number);
    case Status::AGAIN:
      leg->excuse = text;
      leg->resend_at = now + leg->busy_pause;
      leg->busy_pause = std::min(2 * leg->busy_pause, kLongestBusyPause);
      return;
    case Status::HELD:
      leg->waiting_since = now;
      leg->excuse = text;
      return;
    case Status::EXPIRED:
      return finish(number, {Outcome::Kind::kExpired, fmt::format("{} says: {}", peer, text)});
    default:
      return finish(number, {Outcome::Kind::kRefused, fmt::format("{} refused a request: {}", peer, text)});
  }
}

Time Exchange::advance(Time now) {
  const Duration lost = stalls_.lost_since_last(now);
  Time next = now + 1s;
  std::map<uint64_t, std::string> overdue;
  for (auto& [number, open] : open_) {
    for (Leg& leg : open.legs) {
      if (leg.answered) continue;
      leg.waiting_since = std::min(leg.waiting_since + lost, now);
      const auto excuse = [&] { return leg.excuse.empty() ? "is it running, and can it be reached?" : leg.excuse; };
      if (now - leg.waiting_since >= open.patience) {
        overdue[number] =
            fmt::format("no answer from {} in {}: {}", leg.peer, format_duration(open.patience), excuse());
      } else if (now >= leg.resend_at) {
        if (now >= leg.complain_at) {
          log::warning("still waiting for {}: {}", leg.peer, excuse());
          leg.complain_at = now + kComplaintInterval;
        }
        outbox_.send(leg.peer, leg.request);
        leg.silence_pause = std::min({2 * leg.silence_pause, kLongestSilencePause, open.patience / 4});
        leg.resend_at = now + leg.silence_pause;
      }
      next = std::min({next, leg.resend_at, leg.waiting_since + open.patience});
    }
  }
  for (auto& [number, problem] : overdue) finish(number, {Outcome::Kind::kUnanswered, std::move(problem)});
  return open_.empty() ? Time::max() : next;
}

void Exchange::finish(uint64_t number, Outcome outcome) {
  if (auto node = open_.extract(number)) node.mapped().done(std::move(outcome));
}

void Exchange::finish_if_answered(uint64_t number) {
  auto& legs = open_.at(number).legs;
  if (!std::all_of(legs.begin(), legs.end(), [](const Leg& leg) { return leg.answered; })) return;
  Outcome outcome;
  for (Leg& leg : legs) outcome.replies.push_back(std::move(leg.reply));
  finish(number, std::move(outcome));
}

std::string ask(const std::string& address, const Message& request, Duration patience) {
  Loop loop;
  Exchange exchange(loop);
  Outcome outcome;
  const auto done = [&](Outcome arrived) {
    outcome = std::move(arrived);
    loop.stop();
  };
  exchange.start({Header(request)->getRequest(), {{address, request}}, patience}, done, Clock::now());
  loop.run(exchange);
  if (outcome.kind == Outcome::Kind::kRefused) throw BadInput("{}", outcome.problem);
  if (outcome.kind != Outcome::Kind::kAnswered) throw Error("{}", outcome.problem);
  return Header(outcome.replies.front())->getReply().getText();
}

}  // namespace cistern::net
