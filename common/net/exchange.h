#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/net/machine.h"

namespace cistern::net {

/// One request to each of several peers, all under one number.
struct Call {
  uint64_t number = 0;  ///< In each message's envelope; not shared with another open call.
  std::vector<std::pair<Peer, Message>> requests;
  Duration patience = std::chrono::minutes(2);  ///< How long a peer may stay silent or ask for another try.
  /// Before the first repeat. TCP loses nothing while it stays connected, so silence mostly means a busy peer.
  Duration first_pause = std::chrono::seconds(2);
};

struct Outcome {
  enum class Kind { kAnswered, kExpired, kRefused, kUnanswered };

  Kind kind = Kind::kAnswered;
  std::string problem;           ///< Names the peer.
  std::vector<Message> replies;  ///< If answered: one for each request.
};

/// Sends requests, again and again with growing pauses, until each has a final reply. So whatever it carries must be
/// safe to repeat.
class Exchange : public Machine {
 public:
  using Done = std::function<void(Outcome)>;

  explicit Exchange(Outbox& outbox) : outbox_(outbox) {}

  /// `done` is called once, with the first reply that is not `ok` or after the last that is. It may start a call.
  void start(Call call, Done done, Time now);

  /// Forgets a call, without calling its `done`.
  void cancel(uint64_t number) { open_.erase(number); }

  /// Ends every open call, and every later one, as unanswered.
  void abort(const std::string& reason);

  void receive(const Peer& peer, const Message& message, Time now) override;
  Time advance(Time now) override;

 private:
  struct Leg {
    Peer peer;
    Message request;
    Message reply;
    bool answered = false;
    Time waiting_since;
    Time resend_at;
    Time complain_at;
    Duration silence_pause{};
    Duration busy_pause{};
    std::string excuse;  ///< The last reason that it gave for `again`.
  };
  struct Open {
    std::vector<Leg> legs;
    Duration patience;
    Done done;
  };

  void finish(uint64_t number, Outcome outcome);
  void finish_if_answered(uint64_t number);

  Outbox& outbox_;
  std::map<uint64_t, Open> open_;
  std::string aborted_;
  StallMeter stalls_;
};

/// Asks one peer, from the calling thread, and returns the text of its reply. Throws Error.
std::string ask(const std::string& address, const Message& request, Duration patience);

}  // namespace cistern::net
