#include "ps/server/service.h"

#include <atomic>
#include <mutex>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/shared_memory.h"
#include "common/net/address.h"
#include "ps/client/link.h"
#include "ps/server/named_paths.h"
#include "ps/server/server.h"

namespace cistern::ps {
namespace {

Identity listen(net::Loop& loop, const ServerServiceOptions& options) {
  const std::string bound = loop.listen(options.listen);
  Identity identity = identify(Role::kServer);
  identity.address = net::advertised(net::Address::parse(bound), options.advertise, options.coordinator).text();
  identity.job = options.job;
  log::info("listening on {}, advertised as {}", bound, identity.address);
  return identity;
}

}  // namespace

class ServerService::State : private Member, private net::Machine {
 public:
  explicit State(const ServerServiceOptions& options)
      : folder_(options.data_dir),
        identity_(listen(loop_, options)),
        server_(loop_, {.workers = options.workers,
                        .data_dir = folder_ / "store",
                        .wake = [this] { loop_.wake(); },
                        .publish = [this](const ServerReport& report, bool urgent) { publish(report, urgent); },
                        .tracer = &tracer_}),
        link_(options.coordinator, identity_, *this) {}

  void run() {
    link_.attend([this] { loop_.run(*this); });
  }

  void drain() {
    const std::lock_guard lock(mutex_);
    if (!report_.ready) return loop_.stop();
    draining_ = true;
    link_.report_now();
  }

  void show_to(Witness* witness) { link_.show_to(witness); }

 private:
  void receive(const net::Peer& peer, const net::Message& message, Time now) override {
    server_.receive(peer, message, now);
  }

  Time advance(Time now) override {
    ++turns_;
    return std::min(server_.advance(now), now + kHeartbeatInterval);
  }

  void describe(Heartbeat& heartbeat) override {
    heartbeat.turns = loading_ ? ++turns_ : turns_.load();
    heartbeat.traffic = loop_.traffic();
    heartbeat.spans = tracer_.take();
    const std::lock_guard lock(mutex_);
    heartbeat.server = report_;
    heartbeat.draining = draining_;
  }

  void obey(const Directive& directive) override {
    if (directive.ending != Ending::kNone) return loop_.stop();
    tracer_.turn(directive.traces);
    // Only the latest directive matters, so a busy server has at most one waiting.
    const std::lock_guard lock(mutex_);
    if (std::exchange(waiting_, directive)) return;
    loop_.post([this](Time now) {
      std::unique_lock lock(mutex_);
      const Directive latest = std::exchange(waiting_, std::nullopt).value();
      lock.unlock();
      check_paths(latest);
      // Loading a checkpoint may take any time.
      const uint64_t incarnation = latest.view->servers.empty() ? 0 : latest.view->incarnation;
      budget_ = latest.view->server_memory;
      loading_ = std::exchange(incarnation_, incarnation) != incarnation;
      server_.obey(latest, now);
      loading_ = false;
    });
  }

  void publish(const ServerReport& report, bool urgent) {
    // What a server borrows counts as its own memory, and nothing bounds that.
    shared_memory::allow(report.hit_rate == 1 && report.memory_bytes < budget_ / 2);
    const std::lock_guard lock(mutex_);
    report_ = report;
    if (urgent) link_.report_now();
  }

  std::atomic<uint64_t> turns_ = 0;
  std::atomic<bool> loading_ = false;
  uint64_t incarnation_ = 0;
  uint64_t budget_ = 0;
  std::mutex mutex_;
  ServerReport report_;
  bool draining_ = false;
  std::optional<Directive> waiting_;
  monitor::Tracer tracer_;
  TemporaryFolder folder_;
  net::Loop loop_;
  const Identity identity_;
  Server server_;
  Link link_;
};

ServerService::ServerService(const ServerServiceOptions& options) : state_(std::make_unique<State>(options)) {}
ServerService::~ServerService() = default;
void ServerService::run() { state_->run(); }
void ServerService::drain() { state_->drain(); }
void ServerService::show_to(Witness* witness) { state_->show_to(witness); }

}  // namespace cistern::ps
