#include "common/net/loans.h"

#include <array>
#include <cstring>
#include <random>

#include "common/base/error.h"
#include "common/base/shared_memory.h"

namespace cistern::net {
namespace {

// The names that ZeroMQ gives have 5 bytes, and none may start with a zero.
struct RoutingId {
  std::array<char, 8> mark{'c', 'i', 's', 't', 'e', 'r', 'n'};
  uint64_t realm = 0;
  std::array<uint32_t, 4> unique{};
};

/// A trailer is the sender's realm, then these.
struct LentFrame {
  uint64_t frame = 0;
  shared_memory::Loan loan;
};

}  // namespace

std::string make_routing_id(uint64_t realm) {
  std::random_device entropy;
  const RoutingId id{.realm = realm, .unique = {entropy(), entropy(), entropy(), entropy()}};
  return {reinterpret_cast<const char*>(&id), sizeof(id)};
}

std::optional<uint64_t> realm_in(std::string_view routing_id) {
  RoutingId id;
  if (routing_id.size() != sizeof(id)) return std::nullopt;
  std::memcpy(&id, routing_id.data(), sizeof(id));
  return id.mark == RoutingId().mark ? std::optional(id.realm) : std::nullopt;
}

Message add_trailer(const Message& message, uint64_t realm) {
  Message sent = message;
  std::vector<LentFrame> lent;
  const bool lends = shared_memory::meet(realm);
  for (size_t frame = 0; lends && frame < sent.frames.size(); ++frame) {
    const auto loan = shared_memory::lend(sent.frames[frame], Clock::now());
    if (!loan) continue;
    lent.push_back({frame, *loan});
    sent.frames[frame] = {};
  }
  const Buffer& trailer = sent.frames.emplace_back(Buffer::allocate(sizeof(realm) + lent.size() * sizeof(LentFrame)));
  uint64_t* words = trailer.as<uint64_t>().data();
  *words = shared_memory::realm();
  std::ranges::copy(lent, reinterpret_cast<LentFrame*>(words + 1));
  return sent;
}

std::optional<uint64_t> take_trailer(Message& message) {
  if (message.frames.empty() || message.frames.back().size() % sizeof(LentFrame) != sizeof(uint64_t))
    throw Error("it does not end in a list of shared frames");
  const Buffer trailer = std::move(message.frames.back());
  message.frames.pop_back();
  const uint64_t* words = trailer.as<const uint64_t>().data();
  for (const LentFrame& lent :
       std::span(reinterpret_cast<const LentFrame*>(words + 1), trailer.size() / sizeof(LentFrame))) {
    if (lent.frame >= message.frames.size()) throw Error("it shares frame {} of {}", lent.frame, message.frames.size());
    auto frame = shared_memory::borrow(lent.loan, Clock::now());
    if (!frame) return std::nullopt;
    message.frames[lent.frame] = std::move(*frame);
  }
  shared_memory::meet(*words);
  return *words;
}

}  // namespace cistern::net
