#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/random.h"
#include "common/net/machine.h"

/// The real protocol logic under a seeded network and clock. docs/simulation.md has the method.
namespace cistern::sim {

using namespace std::chrono_literals;

/// How often each thing happened, by name.
using Counts = std::map<std::string, uint64_t>;

class Network;

/// Like a machine on a net::Loop, it is advanced after each message and task, and when it asks to be.
class Process : public net::Machine, public net::Outbox {
 public:
  /// `listens_at` is "" for one that only dials.
  Process(Network& network, std::string own_name, uint32_t own_host, std::string listens_at);

  void send(const net::Peer& peer, const net::Message& message) override;
  /// The task is dropped if this process dies first.
  void after(Duration delay, std::function<void()> task);

  const std::string name;
  const uint32_t host;
  const std::string address;
  bool alive = true;
  Time paused_until;

 protected:
  Network& network_;

 private:
  friend class Network;
  Time wake_at_ = Time::max();
};

/// The chance of each fate for a message.
struct Weather {
  double drop = 0;
  double repeat = 0;
  double delay = 0;
};

class Network {
 public:
  static constexpr uint32_t kAnyHost = UINT32_MAX;
  static constexpr Duration kLongestDelay = 3s;
  static constexpr Time kStart = Time() + 1h;

  /// Sees each message as it is sent, and may change it. Returns false to swallow it.
  using Tap = std::function<bool(Process& sender, const net::Peer& peer, net::Message& message)>;

  /// The product's log is shown, in simulated time, only if `verbose`.
  Network(uint64_t seed, bool verbose) : random_(seed), verbose_(verbose) {}

  Time now() const { return now_; }
  Random& random() { return random_; }
  bool chance(double probability) { return probability > 0 && random_.uniform() < probability; }
  /// Up to `longest`, with short ones as likely as long ones on a logarithmic scale.
  Duration some_time(Duration longest);

  /// Runs a task that belongs to no process.
  void after(Duration delay, std::function<void()> task);
  /// Handles the next event. Returns false if there is none.
  bool step();

  void set_weather(Weather weather) { weather_ = weather; }
  /// Loses what one host sends to another, for a time.
  void cut(uint32_t from, uint32_t to, Duration length) { cuts_.push_back({from, to, now_ + length}); }
  void set_tap(Tap tap) { tap_ = std::move(tap); }

  /// Adds the fates that messages have met.
  void count(Counts& counts) const;
  void log(std::string_view text) const;

 private:
  friend class Process;
  struct Event {
    Process* process = nullptr;
    Process* const* receiver = nullptr;  ///< For a message: whoever has that name or address when it arrives.
    const Process* sender = nullptr;
    bool is_reply = false;
    net::Message message;
    std::function<void()> task;
  };
  struct Cut {
    uint32_t from = 0;
    uint32_t to = 0;
    Time until;
  };

  void carry(Process& sender, const net::Peer& peer, net::Message message);
  bool is_cut(uint32_t from, uint32_t to) const;
  void handle(Process& process, const Event& event);

  Random random_;
  const bool verbose_;
  Time now_ = kStart;
  std::multimap<Time, Event> events_;
  std::unordered_map<net::Peer, Process*> peers_;
  const Process* running_ = nullptr;
  Weather weather_;
  std::vector<Cut> cuts_;
  Tap tap_;
  uint64_t dropped_ = 0;
  uint64_t repeated_ = 0;
  uint64_t delayed_ = 0;
  uint64_t cut_off_ = 0;
};

}  // namespace cistern::sim
