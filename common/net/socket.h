#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <zmq.hpp>

#include "common/net/address.h"
#include "common/net/machine.h"

/// ZeroMQ, for Loop alone. Nothing here waits, and one thread at a time may use it.
namespace cistern::net {

class Gate;
class GuestList;

/// It must outlive its sockets.
struct SocketContext {
  SocketContext();
  ~SocketContext();

  // A listener's helpers are here because they must outlast ZeroMQ's last messages.
  std::unique_ptr<Gate> gate;
  std::unique_ptr<GuestList> guests;
  zmq::context_t zmq;
  uint64_t monitors = 0;
};

/// Calls `acknowledge`, and has the channel read, whenever the descriptor is ready and for as long as the result lives.
using Watch = std::function<std::shared_ptr<void>(int descriptor, std::function<void()> acknowledge)>;

/// A Listener or a Dialler.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Drops the message if the peer is gone or its queue is full.
  virtual void send(const Peer& peer, const Message& message) = 0;

  struct Arrival {
    Peer peer;
    Message message;
  };
  /// Throws Error, having consumed the message, if it is past a limit.
  virtual std::optional<Arrival> receive() = 0;
  /// When `receive` must be called even if nothing is signalled.
  virtual Time due() const { return Time::max(); }
  /// Whoever sent the last message, for people.
  virtual const std::string& last_sender() const = 0;

  bool unchecked = false;  ///< Its Loop is about to read it.
};

/// The Unix socket on which a listener without keys also takes its own user's calls to this loopback address.
std::string local_name(const Address& address);

/// Messages as frames of one ZeroMQ socket.
class Socket {
 public:
  static constexpr int kQueuedMessages = 256;
  /// With keys, a frame travels as pieces of this size and a last, shorter one. ZeroMQ has one limit for frames and for
  /// the commands of a handshake, so this is also all that a peer without a key can make a dialler allocate.
  static constexpr size_t kPieceBytes = size_t{256} << 10;

  /// Throws zmq::error_t.
  Socket(SocketContext& context, zmq::socket_type type, bool in_pieces, const Watch& watch,
         std::function<void()> signalled = nullptr);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  zmq::socket_t* operator->() { return &socket_; }

  /// False if the frame was turned down, which after a message's first means that the peer is gone.
  bool send_frame(zmq::message_t frame, bool more);
  /// Large frames are not copied.
  void send(const Message& message);

  std::optional<zmq::message_t> receive_frame();
  /// The message that starts with `first`. Throws Error, having consumed it, if it is past a limit.
  Message receive_rest(zmq::message_t first, bool has_trailer);

 private:
  bool send_buffer(const Buffer& buffer, bool more);

  zmq::socket_t socket_;
  const bool in_pieces_;
  std::shared_ptr<void> watch_;
};

}  // namespace cistern::net
