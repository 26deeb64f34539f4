#include "common/net/listener.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/gate.h"
#include "common/net/guest_list.h"
#include "common/net/loans.h"
#include "common/net/stream.h"

namespace cistern::net {
namespace {

std::string property(zmq::message_t& frame, const char* name) {
  const char* value = zmq_msg_gets(frame.handle(), name);
  return value != nullptr ? value : "";
}

std::string unguessable_name() {
  std::random_device entropy;
  return fmt::format("cistern-{:08x}{:08x}", entropy(), entropy());
}

}  // namespace

Listener::Listener(SocketContext& context, const Access& access, const std::string& address, const Watch& watch)
    : context_(context), socket_(context, zmq::socket_type::router, access.keys != nullptr, watch) {
  const Address wanted = Address::parse(address);
  access.check_listen(address);
  try {
    open(access, wanted);
  } catch (const std::exception& error) {
    throw Error("cannot listen on {}: {}; choose a free port on one of this machine's own addresses", address,
                error.what());
  }
}

void Listener::open(const Access& access, Address wanted) {
  const Endpoint endpoint = Endpoint::resolve(wanted);
  if (!access.keys && !access.insecure && !endpoint.is_loopback()) throw Error("it is not on loopback");
  Descriptor port = listen_on(endpoint);
  const Address bound = Endpoint::own(port.number()).address();
  wanted.port = bound.port;
  address_ = wanted.text();

  socket_->set(zmq::sockopt::router_mandatory, true);
  socket_->set(zmq::sockopt::backlog, 4096);
  socket_->set(zmq::sockopt::zap_domain, "cistern");  // It also shuts out the versions of ZMTP that have no handshake.
  if (access.keys) {
    if (!context_.guests) context_.guests = std::make_unique<GuestList>(context_.zmq, *access.keys);
    socket_->set(zmq::sockopt::curve_server, true);
    socket_->set(zmq::sockopt::curve_secretkey, access.keys->own_secret);
  } else if (access.insecure) {
    const int handed_over = ::fcntl(port.number(), F_DUPFD_CLOEXEC, 0);
    if (handed_over < 0) throw Error("{}", last_system_error());
    socket_->set(zmq::sockopt::use_fd, handed_over);
    return socket_->bind("tcp://" + bound.text());
  }
  const uid_t user = ::geteuid();
  if (zmq_setsockopt(socket_->handle(), ZMQ_IPC_FILTER_UID, &user, sizeof(user)) != 0) throw zmq::error_t();
  const std::string name = access.keys ? unguessable_name() : local_name(bound);
  socket_->bind("ipc://@" + name);
  context_.gate = std::make_unique<Gate>(std::move(port), name, access.keys ? Gate::Check::kKey : Gate::Check::kUser);
}

// Without keys, a gate means that only this user's processes on this host get in.
std::optional<uint64_t> Listener::realm_of(std::string_view routing_id) const {
  return context_.gate && !context_.guests ? realm_in(routing_id) : std::nullopt;
}

void Listener::send(const Peer& peer, const Message& message) {
  const std::string_view route = std::string_view(peer).substr(1);
  if (!socket_.send_frame(zmq::message_t(route), true)) return;
  const auto realm = realm_of(route);
  socket_.send(realm ? add_trailer(message, *realm) : message);
}

std::optional<Channel::Arrival> Listener::receive() {
  const auto route = socket_.receive_frame();
  if (!route) return std::nullopt;
  zmq::message_t first = socket_.receive_frame().value_or(zmq::message_t());
  std::optional<std::string> client = "";
  if (context_.guests) {
    client = context_.guests->find(property(first, "User-Id"));
    last_sender_ = !client           ? "a client"
                   : client->empty() ? "a holder of the server key"
                                     : "the client " + quote(*client);
  } else {
    last_sender_ = context_.gate ? "a process of this user" : property(first, "Peer-Address");
  }
  const bool has_trailer = realm_of(route->to_string_view()).has_value();
  Message message = socket_.receive_rest(std::move(first), has_trailer);
  if (has_trailer && !take_trailer(message)) {
    send(kCallerMark + route->to_string(), {});  // See `refuses_loans`.
    throw Error("its sender has gone, or cannot share memory with this process");
  }
  if (!client) throw Error("its key has been revoked");
  return Arrival{(client->empty() ? kCallerMark : kGuestMark) + route->to_string(), std::move(message)};
}

}  // namespace cistern::net
