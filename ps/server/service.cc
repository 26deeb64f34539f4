#include "ps/server/service.h"

#include <mutex>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/net/address.h"
#include "ps/client/link.h"
#include "ps/server/server.h"

namespace cistern::ps {
namespace {

Identity listen(net::Loop& loop, const ServerServiceOptions& options) {
  const std::string bound = loop.listen(options.listen);
  net::Address advertised = net::Address::parse(bound);
  if (!options.advertise.empty()) {
    advertised.host = options.advertise;
  } else if (advertised.is_wildcard()) {
    advertised.host = net::host_name();
  }
  Identity identity = identify(Role::kServer);
  identity.address = advertised.text();
  log::info("listening on {}, advertised as {}", bound, identity.address);
  return identity;
}

}  // namespace

class ServerService::State : private Member {
 public:
  explicit State(const ServerServiceOptions& options)
      : folder_(options.data_dir),
        identity_(listen(loop_, options)),
        server_(loop_, {.workers = options.workers,
                        .data_dir = folder_ / "store",
                        .wake = [this] { loop_.wake(); },
                        .publish = [this](const ServerReport& report, bool urgent) { publish(report, urgent); }}),
        link_(options.coordinator, identity_, *this) {}

  void run() {
    link_.attend([this] { loop_.run(server_); });
  }

  void drain() {
    const std::lock_guard lock(mutex_);
    if (!report_.ready) return loop_.stop();
    draining_ = true;
    link_.report_now();
  }

 private:
  void describe(Heartbeat& heartbeat) override {
    const std::lock_guard lock(mutex_);
    heartbeat.server = report_;
    heartbeat.draining = draining_;
  }

  void obey(const Directive& directive) override {
    if (directive.ending != Ending::kNone) return loop_.stop();
    // Only the latest directive matters, so a busy server has at most one waiting.
    const std::lock_guard lock(mutex_);
    if (std::exchange(waiting_, directive)) return;
    loop_.post([this](Time now) {
      std::unique_lock lock(mutex_);
      const Directive latest = std::exchange(waiting_, std::nullopt).value();
      lock.unlock();
      server_.obey(latest, now);
    });
  }

  void publish(const ServerReport& report, bool urgent) {
    const std::lock_guard lock(mutex_);
    report_ = report;
    if (urgent) link_.report_now();
  }

  std::mutex mutex_;
  ServerReport report_;
  bool draining_ = false;
  std::optional<Directive> waiting_;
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

}  // namespace cistern::ps
