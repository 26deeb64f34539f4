#include "common/net/guest_list.h"

#include <array>
#include <vector>

#include "common/base/clock.h"
#include "common/base/log.h"

namespace cistern::net {
namespace {

constexpr std::chrono::milliseconds kReloadInterval = std::chrono::seconds(1);
constexpr size_t kKeyBytes = 32;

// The frames of a request.
enum Part { kVersion, kNumber, kDomain, kAddress, kRoutingId, kMechanism, kKey, kParts };

// Neither is given up for a signal, which would leave the socket in the middle of a message.
template <typename Call>
auto despite_signals(Call call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

}  // namespace

GuestList::GuestList(zmq::context_t& context, const Keys& keys)
    : folder_(keys.folder), server_key_(keys.server_public) {
  reload();
  zmq::socket_t socket(context, zmq::socket_type::rep);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(kReloadInterval.count()));
  socket.bind("inproc://zeromq.zap.01");
  thread_ = std::thread(&GuestList::serve, this, std::move(socket));
}

GuestList::~GuestList() { thread_.join(); }

std::optional<std::string> GuestList::find(const std::string& key) {
  if (key == server_key_) return "";
  const std::lock_guard lock(mutex_);
  const auto found = clients_.names.find(key);
  return found == clients_.names.end() ? std::nullopt : std::optional(found->second);
}

void GuestList::serve(zmq::socket_t socket) {
  try {
    for (Time reloaded = Clock::now();;) {
      answer(socket);
      if (Clock::now() - reloaded < kReloadInterval / 2) continue;
      reload();
      reloaded = Clock::now();
    }
  } catch (const zmq::error_t& error) {
    if (error.num() != ETERM) throw;
  }
}

void GuestList::answer(zmq::socket_t& socket) {
  std::vector<std::string> request;
  for (bool more = true; more;) {
    zmq::message_t frame;
    if (!despite_signals([&] { return socket.recv(frame); })) return;
    request.push_back(frame.to_string());
    more = frame.more();
  }
  request.resize(kParts);
  std::array<char, kKeyBytes * 5 / 4 + 1> key{};
  if (request[kMechanism] == "CURVE" && request[kKey].size() == kKeyBytes) {
    ::zmq_z85_encode(key.data(), reinterpret_cast<const uint8_t*>(request[kKey].data()), kKeyBytes);
  }
  const char* status = find(key.data()) ? "200" : "400";
  const std::array<std::string, 6> reply{"1.0", request[kNumber], status, "", key.data(), ""};
  for (const std::string& part : reply) {
    const auto flags = &part == &reply.back() ? zmq::send_flags::none : zmq::send_flags::sndmore;
    despite_signals([&] { return socket.send(zmq::buffer(part), flags); });
  }
}

void GuestList::reload() {
  ClientList clients = read_clients(folder_);
  for (const auto& [path, fault] : clients.faults) {
    if (!clients_.faults.contains(path)) log::warning("a client will be turned away: {}", fault);
  }
  const std::lock_guard lock(mutex_);
  clients_ = std::move(clients);
}

}  // namespace cistern::net
