#include "common/net/socket.h"

#include <cstring>
#include <span>
#include <utility>

#include "common/base/error.h"
#include "common/net/gate.h"
#include "common/net/guest_list.h"
#include "common/net/loop.h"
#include "common/net/stream.h"

namespace cistern::net {
namespace {

constexpr int kMaxSockets = 16384;
constexpr int kLingerMs = 200;
constexpr size_t kCopiedBelowBytes = 4096;
constexpr size_t kCurveOverheadBytes = 33;

// A signal can interrupt even a call that does not wait.
template <typename Call>
bool succeeds(Call call) {
  while (call() < 0) {
    if (zmq_errno() != EINTR) return false;
  }
  return true;
}

zmq::message_t to_zmq(const Buffer& buffer, size_t start, size_t size) {
  if (size == 0) return {};
  char* data = static_cast<char*>(buffer.data()) + start;
  if (size < kCopiedBelowBytes) return {static_cast<const void*>(data), size};
  const auto release = [](void*, void* owner) { delete static_cast<Buffer*>(owner); };
  return {data, size, release, new Buffer(buffer)};
}

Buffer from_zmq(zmq::message_t frame) {
  // Mid-sized frames point into ZeroMQ's receive buffer, at any offset.
  if (frame.size() < kCopiedBelowBytes || reinterpret_cast<uintptr_t>(frame.data()) % alignof(uint64_t) != 0) {
    return Buffer::copy_of(frame.data(), frame.size());
  }
  auto owner = std::make_shared<zmq::message_t>(std::move(frame));
  return {owner, owner->data(), owner->size()};
}

Buffer join_pieces(std::span<zmq::message_t> pieces) {
  if (pieces.size() == 1) return from_zmq(std::move(pieces.front()));
  const size_t size = (pieces.size() - 1) * Socket::kPieceBytes + pieces.back().size();
  if (size > kMaxFrameBytes) throw Error("it has a frame of {} bytes, and the limit is {}", size, kMaxFrameBytes);
  Buffer whole = Buffer::allocate(size);
  char* place = static_cast<char*>(whole.data());
  for (zmq::message_t& piece : pieces) {
    std::memcpy(place, piece.data(), piece.size());
    place += std::exchange(piece, {}).size();
  }
  return whole;
}

}  // namespace

SocketContext::SocketContext() : zmq(1, kMaxSockets) {}
SocketContext::~SocketContext() = default;

std::string local_name(const Address& address) {
  return "cistern-" + Address{address.host == "localhost" ? "127.0.0.1" : address.host, address.port}.text();
}

Socket::Socket(SocketContext& context, zmq::socket_type type, bool in_pieces, const Watch& watch,
               std::function<void()> signalled)
    : socket_(context.zmq, type), in_pieces_(in_pieces) {
  socket_.set(zmq::sockopt::linger, kLingerMs);
  socket_.set(zmq::sockopt::sndhwm, kQueuedMessages);
  socket_.set(zmq::sockopt::rcvhwm, kQueuedMessages);
  socket_.set(zmq::sockopt::maxmsgsize,
              static_cast<int64_t>(in_pieces ? kPieceBytes + kCurveOverheadBytes : kMaxFrameBytes));
  socket_.set(zmq::sockopt::tcp_keepalive, 1);
  socket_.set(zmq::sockopt::tcp_keepalive_idle, kProbeAfterSeconds);
  socket_.set(zmq::sockopt::tcp_keepalive_intvl, kProbeEverySeconds);
  watch_ = watch(socket_.get(zmq::sockopt::fd), [this, signalled = std::move(signalled)] {
    int events = 0;
    size_t size = sizeof(events);
    succeeds([&] { return zmq_getsockopt(socket_.handle(), ZMQ_EVENTS, &events, &size); });
    if (signalled) signalled();
  });
}

bool Socket::send_frame(zmq::message_t frame, bool more) {
  return succeeds(
      [&] { return zmq_msg_send(frame.handle(), socket_.handle(), ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)); });
}

bool Socket::send_buffer(const Buffer& buffer, bool more) {
  size_t start = 0;
  for (; in_pieces_ && buffer.size() - start >= kPieceBytes; start += kPieceBytes) {
    if (!send_frame(to_zmq(buffer, start, kPieceBytes), true)) return false;
  }
  return send_frame(to_zmq(buffer, start, buffer.size() - start), more);
}

void Socket::send(const Message& message) {
  if (!send_buffer(message.header, !message.frames.empty())) return;
  for (size_t i = 0; i < message.frames.size(); ++i) send_buffer(message.frames[i], i + 1 < message.frames.size());
}

std::optional<zmq::message_t> Socket::receive_frame() {
  zmq::message_t frame;
  if (!succeeds([&] { return zmq_msg_recv(frame.handle(), socket_.handle(), ZMQ_DONTWAIT); })) return std::nullopt;
  return frame;
}

Message Socket::receive_rest(zmq::message_t first, bool has_trailer) {
  std::vector<zmq::message_t> pieces;
  pieces.push_back(std::move(first));
  while (pieces.back().more()) pieces.push_back(receive_frame().value_or(zmq::message_t()));

  Message message;
  for (size_t start = 0, end = 0; start < pieces.size(); start = ++end) {
    while (in_pieces_ && end + 1 < pieces.size() && pieces[end].size() == kPieceBytes) ++end;
    if (message.frames.size() == kMaxFrames + (has_trailer ? 1 : 0))
      throw Error("it has more than {} frames", kMaxFrames);
    Buffer whole = join_pieces(std::span(pieces).subspan(start, end + 1 - start));
    (start == 0 ? message.header : message.frames.emplace_back()) = std::move(whole);
  }
  return message;
}

}  // namespace cistern::net
