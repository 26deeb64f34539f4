#pragma once

#include "common/net/access.h"
#include "common/net/socket.h"

namespace cistern::net {

/// A ROUTER that lets in whom `access` allows. Only with `insecure` does ZeroMQ itself hold the TCP port; otherwise
/// it listens on a Unix socket that is closed to other users, and a Gate holds the port.
class Listener : public Channel {
 public:
  /// Throws BadInput if `access` forbids the address, and Error if it cannot be had.
  Listener(SocketContext& context, const Access& access, const std::string& address, const Watch& watch);

  /// With the port that the system chose.
  const std::string& address() const { return address_; }

  void send(const Peer& peer, const Message& message) override;
  std::optional<Arrival> receive() override;
  const std::string& last_sender() const override { return last_sender_; }

 private:
  void open(const Access& access, Address wanted);
  /// Nothing if the caller's messages have no trailers.
  std::optional<uint64_t> realm_of(std::string_view routing_id) const;

  SocketContext& context_;
  Socket socket_;
  std::string address_;
  std::string last_sender_;
};

}  // namespace cistern::net
