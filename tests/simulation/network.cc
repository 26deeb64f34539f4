#include "tests/simulation/network.h"

#include "common/base/log.h"

namespace cistern {
namespace {

thread_local const sim::Network* running_network = nullptr;

}  // namespace

void log::write(Level, std::string_view text) {
  if (running_network != nullptr) running_network->log(text);
}

namespace sim {

Process::Process(Network& network, std::string own_name, uint32_t own_host, std::string listens_at)
    : name(std::move(own_name)), host(own_host), address(std::move(listens_at)), network_(network) {
  network.peers_[name] = this;
  if (!address.empty()) network.peers_[address] = this;
  after(0s, [] {});
}

void Process::send(const net::Peer& peer, const net::Message& message) {
  if (alive) network_.carry(*this, peer, message);
}

void Process::after(Duration delay, std::function<void()> task) {
  network_.events_.emplace(network_.now_ + delay, Network::Event{.process = this, .task = std::move(task)});
}

Duration Network::some_time(Duration longest) {
  const uint64_t bound = static_cast<uint64_t>(longest.count()) >> random_.below(8);
  return Duration(static_cast<Duration::rep>(random_.below(bound)));
}

void Network::after(Duration delay, std::function<void()> task) {
  events_.emplace(now_ + delay, Event{.task = std::move(task)});
}

bool Network::step() {
  if (events_.empty()) return false;
  struct Running {
    explicit Running(const Network* network) { running_network = network; }
    ~Running() { running_network = nullptr; }
  };
  const Running running(this);
  auto next = events_.extract(events_.begin());
  now_ = next.key();
  const Event& event = next.mapped();
  Process* process = event.receiver != nullptr ? *event.receiver : event.process;
  running_ = process;
  if (process == nullptr) {
    event.task();
  } else if (process->alive && now_ < process->paused_until) {
    next.key() = process->paused_until;
    events_.insert(std::move(next));
  } else if (process->alive) {
    handle(*process, event);
  }
  return true;
}

void Network::handle(Process& process, const Event& event) {
  if (event.sender != nullptr) {
    process.receive(event.is_reply ? event.sender->address : event.sender->name, event.message, now_);
  } else if (event.task) {
    event.task();
  } else if (now_ < process.wake_at_) {
    return;
  }
  if (now_ >= process.wake_at_) process.wake_at_ = Time::max();
  if (!process.alive) return;
  const Time due = std::max(process.advance(now_), now_ + 100us);
  if (due >= process.wake_at_) return;
  process.wake_at_ = due;
  events_.emplace(due, Event{.process = &process});
}

void Network::carry(Process& sender, const net::Peer& peer, net::Message message) {
  if (tap_ && !tap_(sender, peer, message)) return;
  Process* const& receiver = peers_.at(peer);
  if (is_cut(sender.host, receiver->host)) {
    ++cut_off_;
    return;
  }
  if (chance(weather_.drop)) {
    ++dropped_;
    return;
  }
  const bool repeats = chance(weather_.repeat);
  const bool delays = chance(weather_.delay);
  repeated_ += repeats ? 1 : 0;
  delayed_ += delays ? 1 : 0;
  Event event{
      .receiver = &receiver, .sender = &sender, .is_reply = peer == receiver->name, .message = std::move(message)};
  if (repeats) events_.emplace(now_ + some_time(kLongestDelay), event);
  // Each message has its own latency, so those that are sent close together overtake each other.
  events_.emplace(now_ + 50us + some_time(delays ? kLongestDelay : 2ms), std::move(event));
}

bool Network::is_cut(uint32_t from, uint32_t to) const {
  return from != to && std::ranges::any_of(cuts_, [&](const Cut& cut) {
           return now_ < cut.until && (cut.from == from || cut.from == kAnyHost) &&
                  (cut.to == to || cut.to == kAnyHost);
         });
}

void Network::count(Counts& counts) const {
  counts["message dropped"] += dropped_;
  counts["message repeated"] += repeated_;
  counts["message delayed"] += delayed_;
  counts["message cut off"] += cut_off_;
}

void Network::log(std::string_view text) const {
  if (verbose_) fmt::print("{:9.4f} {}: {}\n", to_seconds(now_ - kStart), running_ ? running_->name : "world", text);
}

}  // namespace sim
}  // namespace cistern
