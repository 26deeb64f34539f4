#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "ps/server/holdings.h"
#include "ps/server/waiting_room.h"

namespace cistern::ps {

struct ServerOptions {
  std::string address;  ///< The name under which the shard map lists this server.
  size_t workers = 1;
  std::string data_dir;
  std::function<void()> wake;  ///< Has `advance` called soon; safe from any thread.
  /// Takes the server's condition. `urgent`: the coordinator is waiting to hear it.
  std::function<void(ServerReport report, bool urgent)> publish;
};

/// A server's protocol logic: answers pulls and pushes and follows the coordinator's orders.
class Server : public net::Machine {
 public:
  Server(net::Outbox& outbox, ServerOptions options);

  /// Throws Error if the store fails; so does `advance`.
  void obey(const Directive& directive);

  void receive(const net::Peer& peer, const net::Message& message, Time now) override;
  Time advance(Time now) override;

 private:
  using Status = wire::Reply::Status;
  struct HeldPull {
    Caller caller;
    PullRequest pull;
  };

  void open_holdings();
  void serve(const Caller& caller, const net::Header& header, const net::Message& message);
  /// Replies and returns false unless the request was made under the view that is in force here.
  bool admit(const Caller& caller, wire::Stamp::Reader stamp);
  void admit_to_waiting_room(Waiting waiting);
  void serve_those_ready();
  void serve_pull(const Caller& caller, PullRequest pull);
  void serve_push(const Caller& caller, PushRequest push);
  void gather(const Caller& caller, PushRequest push);
  void apply_round();

  void answer_pull(const Caller& caller, const PullRequest& pull);
  void acknowledge(const Caller& caller, const PushRequest* push, bool repeat, uint64_t staleness = 0);
  void reply(const Caller& caller, Status status, const std::string& text = "");
  void note_progress(bool ends_lease);

  net::Outbox& outbox_;
  const ServerOptions options_;
  std::shared_ptr<const View> view_ = std::make_shared<const View>();
  ServerOrders orders_;
  std::optional<Holdings> holdings_;
  WaitingRoom waiting_room_;
  bool uses_disk_ = false;
  BufferPool pool_;
  std::exception_ptr failure_;  ///< Of the store, kept for `advance` to throw.

  std::map<SplitId, uint64_t> fences_;  ///< The highest lease seen for each open split.
  Round round_;                         ///< The next one to apply.
  std::vector<Caller> round_callers_;   ///< Not yet acknowledged.
  uint64_t rounds_committed_ = 0;
  std::vector<HeldPull> held_pulls_;

  uint64_t keys_served_ = 0;
  bool urgent_ = false;
  Time next_report_;
};

}  // namespace cistern::ps
