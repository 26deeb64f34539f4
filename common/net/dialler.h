#pragma once

#include <vector>

#include "common/net/loop.h"
#include "common/net/scout.h"
#include "common/net/socket.h"

namespace cistern::net {

/// A DEALER for one address, which is dialled again and again until it answers. Each attempt has a new socket, since
/// ZeroMQ gives up for good after a refused handshake, and would reconnect to whoever next holds the address. Nothing
/// is sent or received until the peer has passed the checks of `access`; messages wait until then.
class Dialler : public Channel {
 public:
  /// The first three must outlive it. Throws Error for an address that cannot be dialled.
  Dialler(SocketContext& context, Scout& scout, const Access& access, const Peer& address, Watch watch);
  ~Dialler() override;

  LinkState state() const { return state_; }
  /// Gives up the connection, and what it has not yet carried, for a new one.
  void redial();
  /// Does that if its name now leads elsewhere, and says whether it has.
  bool follow_name();

  void send(const Peer& peer, const Message& message) override;
  std::optional<Arrival> receive() override;
  Time due() const override { return attempt_ ? Time::max() : next_attempt_; }
  const std::string& last_sender() const override { return peer_; }

 private:
  struct Attempt;

  void start();
  void follow_events();
  void vet();
  void give_up();
  void pause();
  bool wants_own_user() const { return !access_.keys && !access_.insecure; }

  SocketContext& context_;
  Scout& scout_;
  const Access& access_;
  const Peer peer_;
  const Address address_;
  const Watch watch_;
  LinkState state_ = LinkState::kConnecting;
  std::unique_ptr<Attempt> attempt_;
  Time next_attempt_;
  Duration pause_;
  std::vector<Message> waiting_;
  bool borrows_ = true;  ///< Until a loan of this peer could not be had.
};

}  // namespace cistern::net
