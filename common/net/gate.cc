#include "common/net/gate.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <map>
#include <thread>
#include <vector>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/log.h"
#include "common/net/handshake.h"
#include "common/net/stream.h"

namespace cistern::net {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHandshakePatience = 10s;
// While all places are taken, a handshake gives way to a newcomer once it is so old.
constexpr Duration kStrangersShare = 50ms;
constexpr Duration kAcquaintancesShare = 1s;
constexpr Duration kCrowdedPause = 10ms;
constexpr Duration kLinger = 200ms;
constexpr Duration kComplaintInterval = 5s;
constexpr size_t kCopyBytes = size_t{256} << 10;
// So that one busy caller cannot keep the others waiting.
constexpr int kCopiesPerTurn = 4;
constexpr int kAcceptsPerTurn = 32;

constexpr uint64_t kPortId = 0;
constexpr uint64_t kStopId = 1;

/// How much it took. A socket that has failed takes everything: reading from it will tell.
size_t write_some(const Descriptor& socket, std::string_view bytes) {
  if (bytes.empty()) return 0;
  const ssize_t count = ::send(socket.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return count;
  return errno == EAGAIN ? 0 : bytes.size();
}

/// Empty if nothing has come, and nothing at the stream's end.
std::optional<std::string_view> read_some(const Descriptor& socket, char* place, size_t most) {
  const ssize_t count = ::recv(socket.number(), place, most, 0);
  if (count == 0 || (count < 0 && errno != EAGAIN)) return std::nullopt;
  return std::string_view(place, std::max<ssize_t>(count, 0));
}

/// ZeroMQ aborts the process if it has no descriptor with which to accept on a Unix socket. The lowest free one is
/// always taken, and a caller takes two here for one there, so callers are kept out of the last third.
bool leaves_enough_descriptors(const Descriptor& newest) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) != 0 || static_cast<rlim_t>(newest.number()) < limit.rlim_cur / 3 * 2;
}

struct Caller {
  Descriptor outer;
  Descriptor inner;
  std::string inward;  ///< Read, and not yet written. No more is read meanwhile.
  std::string outward;
};

struct Applicant {
  Handshake handshake;
  Endpoint address;
  Time since;
};

}  // namespace

class Gate::State {
 public:
  State(Descriptor port, std::string inner_name, Check check)
      : port_(std::move(port)), inner_name_(std::move(inner_name)), check_(check) {
    if (!poller_ || !stop_ || !watch(port_, kPortId) || !watch(stop_, kStopId, EPOLL_CTL_ADD, EPOLLIN)) {
      throw Error("{}", last_system_error());
    }
    thread_ = std::thread([this] { run(); });
  }

  ~State() {
    ::eventfd_write(stop_.number(), 1);
    thread_.join();
  }

 private:
  bool watch(const Descriptor& socket, uint64_t id, int how = EPOLL_CTL_ADD, uint32_t events = EPOLLIN | EPOLLOUT) {
    epoll_event event{.events = events | EPOLLET, .data = {.u64 = id}};
    return ::epoll_ctl(poller_.number(), how, socket.number(), &event) == 0;
  }

  void run() {
    Time give_up = Time::max();
    std::array<epoll_event, 64> events{};
    while (port_ || (!callers_.empty() && Clock::now() < give_up)) {
      Time due = std::min(give_up, accept_at_);
      if (!applicants_.empty()) due = std::min(due, applicants_.begin()->second.since + kHandshakePatience);
      const auto wait = std::chrono::ceil<std::chrono::milliseconds>(std::max(due - Clock::now(), Duration()));
      const int count = ::epoll_wait(poller_.number(), events.data(), events.size(),
                                     due == Time::max() ? -1 : static_cast<int>(wait.count()));
      const Time now = Clock::now();
      for (int i = 0; i < count; ++i) {
        const uint64_t id = events[i].data.u64;
        if (id == kStopId) give_up = now + kLinger;
        if (id == kPortId) accept_at_ = std::min(accept_at_, now);
        if (callers_.contains(id) && !serve(id)) drop(id);
      }
      if (give_up != Time::max()) port_ = Descriptor();
      while (!applicants_.empty() && (!port_ || now >= applicants_.begin()->second.since + kHandshakePatience)) {
        drop(applicants_.begin()->first);
      }
      if (now >= accept_at_) accept_at_ = port_ ? accept_some(now) : Time::max();
    }
  }

  /// Returns when to accept more.
  Time accept_some(Time now) {
    for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
      const auto evicted = applicants_.size() < kMaxHandshakes ? std::nullopt : weakest(now);
      if (applicants_.size() >= kMaxHandshakes && !evicted) return now + kCrowdedPause;
      Endpoint address;
      Descriptor socket(::accept4(port_.number(), reinterpret_cast<sockaddr*>(&address.storage), &address.size,
                                  SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket) return errno == EAGAIN ? Time::max() : now + kCrowdedPause;
      if (evicted) drop(*evicted);
      greet(std::move(socket), address, now);
    }
    return now;
  }

  std::optional<uint64_t> weakest(Time now) const {
    for (const auto& [id, applicant] : applicants_) {
      const Duration share = applicant.handshake.knows_server_key() ? kAcquaintancesShare : kStrangersShare;
      if (now - applicant.since >= share) return id;
    }
    return std::nullopt;
  }

  void greet(Descriptor socket, const Endpoint& address, Time now) {
    if (check_ == Check::kUser && !is_own_user(socket.number())) {
      return log::debug("turned away {}, which is no process of this user", address.address().text());
    }
    if (!leaves_enough_descriptors(socket))
      return complain(address, "this process has too many open files; raise their limit, as with ulimit -n");
    tune_connection(socket.number());
    const uint64_t id = ++last_id_;
    Caller& caller = callers_[id];
    caller.outer = std::move(socket);
    if (!watch(caller.outer, id) || (check_ == Check::kUser && !open_inner(id))) return drop(id);
    if (check_ == Check::kUser) return;
    applicants_[id] = {.address = address, .since = now};
    write_some(caller.outer, Handshake::opening());
  }

  bool open_inner(uint64_t id) {
    Descriptor& inner = callers_.at(id).inner = connect_to_name(inner_name_);
    return inner && is_own_user(inner.number()) && watch(inner, id);
  }

  void drop(uint64_t id) {
    applicants_.erase(id);
    callers_.erase(id);
  }

  /// Returns whether the connection goes on, as do the next two.
  bool serve(uint64_t id) {
    if (applicants_.contains(id) && !examine(id)) return false;
    if (applicants_.contains(id)) return true;
    Caller& caller = callers_.at(id);
    return copy(id, caller.outer, caller.inner, caller.inward) && copy(id, caller.inner, caller.outer, caller.outward);
  }

  // A handshake is too short to fill a socket's buffer, so nothing is held back.
  bool examine(uint64_t id) {
    Caller& caller = callers_.at(id);
    Applicant& applicant = applicants_.at(id);
    Handshake& handshake = applicant.handshake;
    while (!handshake.is_admitted()) {
      const Descriptor& speaker = handshake.is_callers_turn() ? caller.outer : caller.inner;
      const auto bytes = read_some(speaker, scratch_.data(), handshake.missing());
      if (bytes && bytes->empty()) return true;
      if (!bytes) handshake.hang_up();
      const Handshake::Output output = bytes ? handshake.take(*bytes) : Handshake::Output();
      write_some(caller.outer, output.to_caller);
      if (handshake.refusal() != nullptr) complain(applicant.address, handshake.refusal());
      if (!bytes || handshake.refusal() != nullptr) return false;
      if (!output.to_listener.empty() && !caller.inner && !open_inner(id)) return false;
      write_some(caller.inner, output.to_listener);
    }
    applicants_.erase(id);
    return true;
  }

  bool copy(uint64_t id, const Descriptor& from, const Descriptor& to, std::string& held) {
    held.erase(0, write_some(to, held));
    for (int turn = 0; turn < kCopiesPerTurn; ++turn) {
      if (!held.empty()) return true;
      const auto bytes = read_some(from, scratch_.data(), scratch_.size());
      if (!bytes || bytes->empty()) return bytes.has_value();
      held = bytes->substr(write_some(to, *bytes));
    }
    return watch(from, id, EPOLL_CTL_MOD);  // It is reported again, after the others.
  }

  void complain(const Endpoint& address, const char* refusal) {
    if (Clock::now() < next_complaint_) return;
    next_complaint_ = Clock::now() + kComplaintInterval;
    log::warning("turned away a caller from {}: {}", address.address().host, refusal);
  }

  Descriptor port_;
  const std::string inner_name_;
  const Check check_;
  const Descriptor poller_{::epoll_create1(EPOLL_CLOEXEC)};
  const Descriptor stop_{::eventfd(0, EFD_CLOEXEC)};
  std::map<uint64_t, Caller> callers_;
  std::map<uint64_t, Applicant> applicants_;  ///< The callers that are not yet admitted, oldest first.
  uint64_t last_id_ = kStopId;
  Time accept_at_ = Time::max();
  Time next_complaint_;
  std::vector<char> scratch_ = std::vector<char>(kCopyBytes);
  std::thread thread_;
};

Gate::Gate(Descriptor port, std::string inner_name, Check check)
    : state_(std::make_unique<State>(std::move(port), std::move(inner_name), check)) {}

Gate::~Gate() = default;

}  // namespace cistern::net
