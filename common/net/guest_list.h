#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "common/net/keys.h"

namespace cistern::net {

/// Answers a context's ZAP requests (ZeroMQ's RFC 27), on a thread of its own, from a key folder that it reads again
/// every second. It warns once of each damaged file. Whoever is let in has its public key as `User-Id`. Destroy it
/// after the context, which ends the thread.
class GuestList {
 public:
  GuestList(zmq::context_t& context, const Keys& keys);
  ~GuestList();

  /// The name of the client that has this public key, "" for the server key, or nothing. Safe from any thread.
  std::optional<std::string> find(const std::string& key);

 private:
  void serve(zmq::socket_t socket);
  void answer(zmq::socket_t& socket);
  void reload();

  const std::string folder_;
  const std::string server_key_;
  std::mutex mutex_;
  ClientList clients_;  ///< Only `reload` changes it.
  std::thread thread_;
};

}  // namespace cistern::net
