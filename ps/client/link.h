#pragma once

#include <atomic>
#include <ctime>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>

#include "common/net/loop.h"
#include "ps/client/membership.h"

namespace cistern::ps {

class Follower;
class LeaderWatch;

/// This process, in a role, under a new token.
Identity identify(Role role, const std::string& device = "");

/// Sees what passes over Links, on their threads. Neither call may wait.
class Witness {
 public:
  virtual ~Witness() = default;

  virtual void see(const Heartbeat& heartbeat) = 0;
  virtual void see(const Directive& directive) = 0;
};

/// A Membership on a socket and a thread of its own, so that heartbeats never wait behind tensors or compute.
/// `member` is called on that thread, from construction until it has left.
class Link : private net::Machine, private Member {
 public:
  /// `coordinator` is HOST:PORT, or a locator (ps/client/leader.h).
  Link(const std::string& coordinator, Identity identity, Member& member,
       const net::Access& access = net::Access::from_environment());
  ~Link() override;

  /// Sends a heartbeat soon. Safe from any thread.
  void report_now();

  /// From now on. `witness` may be null, and must outlive the link. Safe from any thread.
  void show_to(Witness* witness) { witness_ = witness; }

  /// Runs the role's `work`, then leaves. If it throws, the coordinator hears why and
  /// the exception passes on. If the coordinator ended the membership first, that decides instead:
  /// `attend` returns if the job is done and throws Error with the coordinator's reason if not.
  void attend(const std::function<void()>& work);

  /// Tells the coordinator, and waits a moment for it to hear. Only the first call counts.
  void leave(Blame blame = Blame::kNone, const std::string& failure = "");

 private:
  void receive(const net::Peer& peer, const net::Message& message, Time now) override;
  Time advance(Time now) override;
  void describe(Heartbeat& heartbeat) override;
  void obey(const Directive& directive) override;

  Member& member_;
  std::atomic<Witness*> witness_ = nullptr;
  monitor::Usage usage_;
  Time next_usage_;
  std::clock_t next_usage_work_ = 0;
  net::Loop loop_;
  const std::unique_ptr<Follower> follower_;  ///< This and the watch are null without etcd.
  Membership membership_;
  std::unique_ptr<LeaderWatch> watch_;
  std::promise<void> left_;
  bool left_reported_ = false;
  bool leaving_ = false;

  std::mutex mutex_;
  Ending ending_ = Ending::kNone;
  std::string reason_;
};

}  // namespace cistern::ps
