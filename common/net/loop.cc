#include "common/net/loop.h"

#include <utility>  // Boost 1.74's Asio needs it first.

#include <sys/eventfd.h>

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <map>
#include <thread>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/shared_memory.h"
#include "common/base/text.h"
#include "common/net/dialler.h"
#include "common/net/listener.h"

namespace cistern::net {
namespace {

namespace asio = boost::asio;

// So that one busy socket cannot keep the others and the timer waiting.
constexpr int kMessagesPerTurn = 16;
constexpr auto kSweepInterval = std::chrono::minutes(1);
constexpr auto kComplaintInterval = std::chrono::seconds(5);

uint64_t bytes_of(const Message& message) {
  uint64_t bytes = message.header.size();
  for (const Buffer& frame : message.frames) bytes += frame.size();
  return bytes;
}

/// Watches a descriptor that is another's to close.
class Signal : public std::enable_shared_from_this<Signal> {
 public:
  Signal(asio::io_context& io, int descriptor, std::function<void()> ready)
      : descriptor_(io, descriptor), ready_(std::move(ready)) {}
  ~Signal() { descriptor_.release(); }

  void await() {
    descriptor_.async_wait(asio::posix::descriptor_base::wait_read, [weak = weak_from_this()](const auto& error) {
      const auto signal = weak.lock();
      if (error || !signal) return;
      signal->ready_();
      signal->await();
    });
  }

 private:
  asio::posix::stream_descriptor descriptor_;
  const std::function<void()> ready_;
};

struct Dialled {
  std::unique_ptr<Dialler> dialler;
  bool used = true;  ///< Since the last sweep.
};

}  // namespace

struct Loop::State {
  Access access;
  SocketContext context;
  Scout scout;
  asio::io_context io{1};
  asio::steady_timer timer{io};
  // Asio's `post` wakes the loop while it holds a lock that the loop needs next. A thread of low priority loses its
  // core right there, and the loop would wait until it runs again.
  const Descriptor bell{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::shared_ptr<Signal> bell_signal;
  Time timer_due = Time::max();
  std::unique_ptr<Listener> listener;
  std::map<Peer, Dialled> dialled;
  // Descriptors signal edges, and any use of a socket can swallow one: after each, its channel is read until empty.
  std::vector<Channel*> unchecked;
  Time next_redial = Time::max();
  bool turn_posted = false;
  Time next_complaint;
  Time next_sweep;
  Machine* machine = nullptr;
  std::thread thread;
  std::atomic<uint64_t> bytes_sent = 0;
  std::atomic<uint64_t> bytes_received = 0;

  /// For the channel that is about to be put in `place`.
  template <typename Kind>
  Watch watch_for(const std::unique_ptr<Kind>& place) {
    return [this, &place](int descriptor, const std::function<void()>& acknowledge) {
      auto signal = std::make_shared<Signal>(io, descriptor, [this, &place, acknowledge] {
        acknowledge();
        check_soon(*place);
      });
      signal->await();
      return signal;
    };
  }

  Dialler& dial(const Peer& address) {
    auto& [dialler, used] = dialled[address];
    if (!dialler) dialler = std::make_unique<Dialler>(context, scout, access, address, watch_for(dialler));
    used = true;
    return *dialler;
  }

  Dialler* find_dialler(const Peer& address) const {
    const auto found = dialled.find(address);
    return found == dialled.end() ? nullptr : found->second.dialler.get();
  }

  void check_soon(Channel& channel) {
    if (!std::exchange(channel.unchecked, true)) unchecked.push_back(&channel);
    turn_soon();
  }

  void turn_soon() {
    if (!std::exchange(turn_posted, true)) asio::post(io, [this] { turn(); });
  }

  void turn() {
    turn_posted = false;
    shared_memory::tidy(Clock::now());
    for (Channel* channel : std::exchange(unchecked, {})) read(*channel);
    const Time now = Clock::now();
    if (now >= next_sweep) sweep(now);
    if (now >= next_redial) check_waiting_diallers();
    const Time due = machine->advance(now);
    set_timer(std::min(due, next_redial));
  }

  void check_waiting_diallers() {
    next_redial = Time::max();
    for (const auto& [address, each] : dialled) {
      if (each.dialler && each.dialler->due() != Time::max()) check_soon(*each.dialler);
    }
  }

  // A socket to a peer that is gone would keep its queued messages, and keep dialling, for ever.
  void sweep(Time now) {
    next_sweep = now + kSweepInterval;
    scout.sweep();
    for (auto entry = dialled.begin(); entry != dialled.end();) {
      auto& [dialler, used] = entry->second;
      const bool is_idle = !dialler || (!std::exchange(used, false) && !dialler->unchecked);
      entry = is_idle ? dialled.erase(entry) : std::next(entry);
    }
  }

  void read(Channel& channel) {
    channel.unchecked = false;
    for (int count = 0; count < kMessagesPerTurn; ++count) {
      try {
        const auto arrival = channel.receive();
        if (!arrival) {
          next_redial = std::min(next_redial, channel.due());
          return;
        }
        bytes_received += bytes_of(arrival->message);
        machine->receive(arrival->peer, arrival->message, Clock::now());
      } catch (const std::exception& error) {
        if (Clock::now() < next_complaint) continue;
        next_complaint = Clock::now() + kComplaintInterval;
        const std::string_view cause = error.what();
        log::warning("dropped a message from {}: {}", channel.last_sender(), cause.substr(0, cause.find('\n')));
      }
    }
    check_soon(channel);
  }

  void set_timer(Time due) {
    if (due >= timer_due) return;  // Waking early is harmless, and cheaper than moving the timer.
    timer_due = due;
    timer.expires_at(due);
    timer.async_wait([this](const auto& error) {
      if (error) return;
      timer_due = Time::max();
      turn_soon();
    });
  }
};

Loop::Loop(Access access) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.access = std::move(access);
  if (state.bell.number() < 0) throw Error("cannot start an event loop: {}", last_system_error());
  state.bell_signal = std::make_shared<Signal>(state.io, state.bell.number(), [&state] {
    eventfd_t rings = 0;
    ::eventfd_read(state.bell.number(), &rings);
    state.turn_soon();
  });
  state.bell_signal->await();
}

Loop::~Loop() { join(); }

std::string Loop::listen(const std::string& address) {
  auto& listener = state_->listener;
  listener = std::make_unique<Listener>(state_->context, state_->access, address, state_->watch_for(listener));
  state_->check_soon(*listener);
  return listener->address();
}

void Loop::dial(const Peer& address) { state_->check_soon(state_->dial(address)); }

void Loop::run(Machine& machine) {
  state_->machine = &machine;
  const auto keep_running = asio::make_work_guard(state_->io);
  state_->turn_soon();
  state_->io.run();
}

void Loop::start(Machine& machine) {
  state_->thread = std::thread([this, &machine] { run(machine); });
}

void Loop::post(std::function<void(Time)> task) {
  asio::post(state_->io, [this, task = std::move(task)] {
    task(Clock::now());
    state_->turn_soon();
  });
}

void Loop::wake() { ::eventfd_write(state_->bell.number(), 1); }

void Loop::stop() {
  asio::post(state_->io, [this] { state_->io.stop(); });
}

void Loop::join() {
  stop();
  if (state_->thread.joinable()) state_->thread.join();
}

Traffic Loop::traffic() const { return {state_->bytes_sent, state_->bytes_received}; }

void Loop::send(const Peer& peer, const Message& message) {
  state_->bytes_sent += bytes_of(message);
  if (is_caller(peer) && !state_->listener) throw Error("{} is not an address", quote(peer));
  Channel& channel = is_caller(peer) ? static_cast<Channel&>(*state_->listener) : state_->dial(peer);
  channel.send(peer, message);
  state_->check_soon(channel);
}

std::string Loop::trouble(const Peer& address) {
  if (is_caller(address)) return "";
  try {
    // Nothing tells a connection that its peer has moved: its packets just vanish.
    Dialler* dialler = state_->find_dialler(address);
    if (dialler != nullptr && dialler->follow_name()) state_->check_soon(*dialler);
    return state_->scout.trouble(address, link_state(address), state_->access);
  } catch (const BadInput& error) {
    return error.what();
  }
}

void Loop::redial(const Peer& address) {
  Dialler* dialler = state_->find_dialler(address);
  if (dialler == nullptr) return;
  dialler->redial();
  state_->check_soon(*dialler);
}

LinkState Loop::link_state(const Peer& address) const {
  const Dialler* dialler = state_->find_dialler(address);
  return dialler == nullptr ? LinkState::kConnecting : dialler->state();
}

const Access& Loop::access() const { return state_->access; }

}  // namespace cistern::net
