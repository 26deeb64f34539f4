#include "common/net/dialler.h"

#include <climits>
#include <cstring>
#include <utility>

#include "common/base/error.h"
#include "common/base/shared_memory.h"
#include "common/net/keys.h"
#include "common/net/loans.h"
#include "common/net/stream.h"

namespace cistern::net {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstPause = 20ms;
constexpr Duration kLongestPause = 500ms;
constexpr std::chrono::milliseconds kConnectPatience = 4s;
constexpr std::chrono::milliseconds kHandshakePatience = 10s;
// Not -1, with which ZeroMQ would not report a connection that fails.
constexpr int kNeverAgainMs = INT_MAX / 2;
constexpr int kEvents = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
                        ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

struct Event {
  uint16_t kind = 0;
  int32_t value = 0;
};

std::optional<Event> next_event(Socket& monitor) {
  const auto frame = monitor.receive_frame();
  if (!frame) return std::nullopt;
  Event event;
  std::memcpy(&event.kind, frame->data(), sizeof(event.kind));
  std::memcpy(&event.value, frame->data<char>() + sizeof(event.kind), sizeof(event.value));
  monitor.receive_frame();  // The address.
  return event;
}

enum class LocalListener { kNone, kOwn, kForeign };

LocalListener find_local_listener(const Address& address) {
  const Descriptor socket = address.is_loopback() ? connect_to_name(local_name(address)) : Descriptor();
  if (!socket) return LocalListener::kNone;
  return is_own_user(socket.number()) ? LocalListener::kOwn : LocalListener::kForeign;
}

}  // namespace

struct Dialler::Attempt {
  Attempt(SocketContext& context, bool is_local, bool has_keys, const Watch& watch)
      : is_local(is_local),
        socket(context, zmq::socket_type::dealer, has_keys, watch),
        monitor(context, zmq::socket_type::pair, false, watch, [this] { has_events = true; }) {}
  // ZeroMQ's thread would wait for ever on a monitor that nobody reads.
  ~Attempt() { zmq_socket_monitor(socket->handle(), nullptr, 0); }

  void send(const Message& message) { socket.send(is_local ? add_trailer(message, lends ? realm : 0) : message); }

  const bool is_local;
  uint64_t realm = 0;  ///< The peer's, as its last message had it.
  bool lends = true;
  const Time began = Clock::now();
  std::string target;  ///< With a numeric host; "" if it is local.
  Socket socket;
  Socket monitor;
  bool has_events = true;
  int descriptor = -1;  ///< ZeroMQ's, once it has connected.
  bool has_shaken_hands = false;
  bool is_trusted = false;
  std::optional<LinkState> ending;
};

Dialler::Dialler(SocketContext& context, Scout& scout, const Access& access, const Peer& address, Watch watch)
    : context_(context),
      scout_(scout),
      access_(access),
      peer_(address),
      address_(Address::parse(address)),
      watch_(std::move(watch)),
      pause_(kFirstPause) {
  try {
    start();
  } catch (const zmq::error_t& error) {
    throw Error("cannot connect to {}: {}", address, error.what());
  }
}

Dialler::~Dialler() = default;

void Dialler::start() {
  next_attempt_ = Clock::now() + kLongestPause;
  const LocalListener local = find_local_listener(address_);
  if (local == LocalListener::kForeign && wants_own_user()) {
    state_ = LinkState::kOtherUser;
    return;
  }
  // Between one user's processes, the kernel has done what keys would do.
  const bool is_local = local == LocalListener::kOwn;
  const std::string target = is_local ? "" : scout_.locate(peer_);
  if (!is_local && target.empty()) return pause();
  const Keys* keys = is_local ? nullptr : access_.keys.get();
  auto attempt = std::make_unique<Attempt>(context_, is_local, keys != nullptr, watch_);
  attempt->target = target;
  Socket& socket = attempt->socket;
  const std::string events = fmt::format("inproc://events-{}", ++context_.monitors);
  if (zmq_socket_monitor(socket->handle(), events.c_str(), kEvents) != 0) throw zmq::error_t();
  attempt->monitor->connect(events);
  socket->set(zmq::sockopt::reconnect_ivl, kNeverAgainMs);
  socket->set(zmq::sockopt::connect_timeout, static_cast<int>(kConnectPatience.count()));
  socket->set(zmq::sockopt::handshake_ivl, static_cast<int>(kHandshakePatience.count()));
  socket->set(zmq::sockopt::ipv6, target.starts_with('['));
  if (is_local) socket->set(zmq::sockopt::routing_id, make_routing_id(borrows_ ? shared_memory::realm() : 0));
  if (keys != nullptr) {
    socket->set(zmq::sockopt::curve_serverkey, keys->server_public);
    socket->set(zmq::sockopt::curve_publickey, keys->own_public);
    socket->set(zmq::sockopt::curve_secretkey, keys->own_secret);
  }
  socket->connect(is_local ? "ipc://@" + local_name(address_) : "tcp://" + target);
  attempt_ = std::move(attempt);
}

void Dialler::follow_events() {
  Attempt& attempt = *attempt_;
  attempt.has_events = false;
  while (const auto event = next_event(attempt.monitor)) {
    if (attempt.ending) continue;
    if (event->kind == ZMQ_EVENT_CONNECTED) {
      attempt.descriptor = event->value;
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      attempt.has_shaken_hands = true;
      vet();
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH) {
      attempt.ending = LinkState::kKeyRefused;
    } else {
      const bool was_turned_away = event->kind == ZMQ_EVENT_DISCONNECTED && !attempt.has_shaken_hands &&
                                   Clock::now() - attempt.began < kHandshakePatience;
      attempt.ending = was_turned_away ? LinkState::kHandshakeFailed : LinkState::kConnecting;
    }
  }
  // ZeroMQ reports a disconnection before it closes the descriptor. With none reported, `vet` saw the right one.
  if (attempt.ending || !attempt.has_shaken_hands || std::exchange(attempt.is_trusted, true)) return;
  state_ = LinkState::kUp;
  pause_ = kFirstPause;
  for (const Message& message : std::exchange(waiting_, {})) attempt.send(message);
}

void Dialler::vet() {
  Attempt& attempt = *attempt_;
  const bool is_here = attempt.is_local || (wants_own_user() && Endpoint::peer(attempt.descriptor).is_loopback());
  if (!attempt.is_local && find_local_listener(address_) == LocalListener::kOwn) {
    attempt.ending = LinkState::kConnecting;  // It came up just as we dialled, and the direct way is faster.
  } else if (is_here && !is_own_user(attempt.descriptor)) {
    const bool is_open = Endpoint::peer(attempt.descriptor).storage.ss_family != AF_UNSPEC;
    attempt.ending = is_open ? LinkState::kOtherUser : LinkState::kConnecting;
  }
}

void Dialler::give_up() {
  state_ = attempt_->ending.value_or(state_ == LinkState::kUp ? LinkState::kConnecting : state_);
  attempt_->socket->set(zmq::sockopt::linger, 0);
  attempt_.reset();
  pause();
}

void Dialler::pause() {
  next_attempt_ = Clock::now() + pause_;
  pause_ = std::min(2 * pause_, kLongestPause);
}

void Dialler::redial() {
  if (attempt_ && attempt_->is_trusted) give_up();
}

bool Dialler::follow_name() {
  if (!attempt_ || attempt_->is_local || attempt_->target == scout_.locate(peer_)) return false;
  give_up();
  return true;
}

void Dialler::send(const Peer&, const Message& message) {
  if (attempt_ && attempt_->is_trusted && !attempt_->ending) return attempt_->send(message);
  if (waiting_.size() < Socket::kQueuedMessages) waiting_.push_back(message);
}

std::optional<Channel::Arrival> Dialler::receive() {
  if (!attempt_ && Clock::now() >= next_attempt_) start();
  if (!attempt_) return std::nullopt;
  if (attempt_->has_events) follow_events();
  while (auto first = attempt_->is_trusted ? attempt_->socket.receive_frame() : std::nullopt) {
    Message message = attempt_->socket.receive_rest(std::move(*first), attempt_->is_local);
    if (attempt_->is_local && refuses_loans(message)) {
      attempt_->lends = false;
      continue;
    }
    if (const auto realm = attempt_->is_local ? take_trailer(message) : 0) {
      attempt_->realm = *realm;
      return Arrival{peer_, std::move(message)};
    }
    borrows_ = false;
    attempt_->ending = LinkState::kConnecting;
    break;
  }
  if (attempt_->ending) give_up();
  return std::nullopt;
}

}  // namespace cistern::net
