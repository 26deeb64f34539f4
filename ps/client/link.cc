#include "ps/client/link.h"

#include <unistd.h>

#include <random>
#include <utility>

#include "common/base/error.h"
#include "common/net/address.h"
#include "ps/client/leader.h"

namespace cistern::ps {

Identity identify(Role role, const std::string& device) {
  std::random_device entropy;
  return {.token = uint64_t{entropy()} << 32 | entropy(),
          .role = role,
          .host = net::host_name(),
          .pid = static_cast<uint32_t>(::getpid()),
          .device = device};
}

Link::Link(const std::string& coordinator, Identity identity, Member& member, const net::Access& access)
    : member_(member),
      loop_(access),
      follower_(etcd::is_locator(coordinator) ? std::make_unique<Follower>(loop_, name_of_coordinator(coordinator))
                                              : nullptr),
      membership_(follower_ ? static_cast<net::Outbox&>(*follower_) : loop_, name_of_coordinator(coordinator),
                  std::move(identity), *this, Clock::now()) {
  if (follower_) {
    watch_ = std::make_unique<LeaderWatch>(coordinator, [this](const Sighting& sighting) {
      loop_.post([this, sighting](Time now) {
        if (follower_->learn(sighting)) membership_.report_now();
        if (const auto farewell = follower_->take_farewell()) membership_.receive(follower_->name(), *farewell, now);
      });
    });
  } else {
    loop_.dial(name_of_coordinator(coordinator));
  }
  loop_.start(*this);
}

Link::~Link() { leave(); }

void Link::report_now() {
  loop_.post([this](Time) { membership_.report_now(); });
}

void Link::attend(const std::function<void()>& work) {
  std::exception_ptr thrown;
  Blame blame = Blame::kNone;
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    failure = error.what();
    blame = blame_for(error);
  }
  std::unique_lock lock(mutex_);
  const Ending ending = ending_;
  const std::string reason = reason_;
  lock.unlock();
  if (thrown && ending == Ending::kNone) {
    leave(blame, failure);
    std::rethrow_exception(thrown);
  }
  leave();
  if (ending == Ending::kFailed) throw Error("stopping: {}", reason);
}

void Link::leave(Blame blame, const std::string& failure) {
  if (std::exchange(leaving_, true)) return;
  auto left = left_.get_future();
  loop_.post([this, blame, failure](Time) { membership_.leave(blame, failure); });
  left.wait_for(std::chrono::seconds(2));
  loop_.join();
  watch_.reset();
}

void Link::receive(const net::Peer& peer, const net::Message& message, Time now) {
  if (!follower_) return membership_.receive(peer, message, now);
  if (const auto sender = follower_->admit(peer, message, now)) membership_.receive(*sender, message, now);
}

void Link::describe(Heartbeat& heartbeat) {
  member_.describe(heartbeat);
  // A process that has hardly run has hardly changed.
  constexpr std::clock_t kLeastWork = CLOCKS_PER_SEC / 100;
  if (const Time now = Clock::now(); heartbeat.leaving || (now >= next_usage_ && std::clock() >= next_usage_work_)) {
    usage_ = monitor::measure_usage();
    next_usage_ = now + kHeartbeatInterval / 2;
    next_usage_work_ = std::clock() + kLeastWork;
  }
  heartbeat.usage = usage_;
  if (Witness* witness = witness_) witness->see(heartbeat);
}

void Link::obey(const Directive& directive) {
  if (Witness* witness = witness_) witness->see(directive);
  if (directive.ending != Ending::kNone) {
    const std::lock_guard lock(mutex_);
    ending_ = directive.ending;
    reason_ = directive.reason;
  }
  member_.obey(directive);
}

Time Link::advance(Time now) {
  const Time next = membership_.advance(now);
  if (follower_ && follower_->misses_leader(now)) watch_->hurry();
  if (membership_.has_left() && !std::exchange(left_reported_, true)) left_.set_value();
  return next;
}

}  // namespace cistern::ps
