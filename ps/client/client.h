#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include "common/net/loop.h"
#include "ps/client/requests.h"

namespace cistern::ps {

/// A request in flight. Dropping it does not cancel the request. It must not outlive its Client.
class Pending {
 public:
  Pending() = default;
  Pending(std::future<net::Outcome> outcome, std::shared_ptr<const Route> route, BufferPool& pool)
      : outcome_(std::move(outcome)), route_(std::move(route)), pool_(&pool) {}

  /// Waits, for no longer than the call's patience with a silent server. Call it once. Throws as `read_answer` does.
  Answer get() { return read_answer(outcome_.get(), route_.get(), *pool_); }

 private:
  std::future<net::Outcome> outcome_;
  std::shared_ptr<const Route> route_;
  BufferPool* pool_ = nullptr;
};

/// Pulls from and pushes to the servers. Safe from any thread; what one thread sends reaches a server in that order.
/// Buffers that are handed in must not change afterwards.
class Client : private net::Outbox {
 public:
  /// Stands between the client and the network, so that a test can repeat, drop or cut what is sent.
  using Tap = std::function<void(const net::Peer&, const net::Message&, net::Outbox& network)>;

  explicit Client(Tap tap = nullptr);
  ~Client() override;

  BufferPool& pool() { return pool_; }

  Pending pull(const std::shared_ptr<const Route>& route, Moment moment = {});

  /// Tells the servers that these keys will be pulled soon, so that they can read them from disk meanwhile.
  void announce(const Route& route);

  /// In a round, the servers are also told to apply it once all of them hold it.
  Pending push(const std::shared_ptr<const View>& view, const Push& push);

  /// Fails every open and later request with `reason`.
  void abort(const std::string& reason);

 private:
  void send(const net::Peer& peer, const net::Message& message) override;
  std::future<net::Outcome> start(net::Call call, std::function<void(bool answered)> then);

  const Tap tap_;
  BufferPool pool_{32};
  net::Loop loop_;
  net::Exchange exchange_{*this};
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace cistern::ps
