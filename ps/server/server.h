#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "ps/server/front_desk.h"
#include "ps/server/intake.h"
#include "ps/server/nameplate.h"

namespace cistern::ps {

struct ServerOptions {
  size_t workers = 1;
  std::string data_dir;
  std::function<void()> wake;  ///< Has `advance` called soon; safe from any thread.
  /// Takes the server's condition. `urgent`: the coordinator is waiting to hear it.
  std::function<void(const ServerReport& report, bool urgent)> publish;
  monitor::Tracer* tracer = nullptr;  ///< While it is on, the server reads the clock.
};

/// A server's protocol logic: follows the coordinator's orders, and hands each message to the part that it is for.
class Server : public net::Machine {
 public:
  Server(net::Outbox& outbox, ServerOptions options) : outbox_(outbox), options_(std::move(options)) {}

  /// Throws Error if the store fails; so does `advance`.
  void obey(const Directive& directive, Time now);

  void receive(const net::Peer& peer, const net::Message& message, Time now) override;
  Time advance(Time now) override;

 private:
  /// All that is thrown away when the job goes back to a checkpoint.
  struct Incarnation {
    Incarnation(net::Outbox& outbox, StoreOptions options, const View& view, monitor::Tracer* tracer)
        : holdings(std::move(options), view, tracer),
          pins(holdings),
          replicator(outbox, holdings, view.incarnation << 48),
          intake(outbox, holdings),
          desk(outbox, holdings, replicator, pins) {}

    Holdings holdings;
    Pins pins;
    Replicator replicator;
    Intake intake;
    FrontDesk desk;
  };

  void begin_incarnation(const Duties& duties);
  void follow(const ServerOrders& orders, bool new_map, Time now);
  void route(const net::Peer& peer, const net::Header& header, const net::Message& message, Time now);
  /// Replies and returns false unless the request was made under a view that this server can serve.
  bool admit(const Caller& caller, wire::Stamp::Reader stamp, bool needs_this_map);
  /// An idle server reports less often.
  void note_request();
  void report(Time now);

  net::Outbox& outbox_;
  const ServerOptions options_;
  std::shared_ptr<const View> view_ = std::make_shared<const View>();
  Nameplate nameplate_;
  ServerOrders orders_;
  std::optional<Incarnation> state_;
  std::exception_ptr failure_;  ///< Of the store, kept for `advance` to throw.

  ServerReport published_;
  bool urgent_ = false;
  bool report_waits_ = false;  ///< For the backups.
  bool was_asked_ = false;     ///< Since the last report.
  Duration report_gap_{};
  Time last_report_;
  Time next_report_;
  Time frozen_since_;
  Duration longest_hold_{};
};

}  // namespace cistern::ps
