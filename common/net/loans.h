#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/net/machine.h"

/// Between one user's processes on one host, large frames stay where they are, in shared memory. Such a frame travels
/// empty, and every message on such a connection ends in a trailer that lists the loans.
namespace cistern::net {

/// ZeroMQ's name for a dialler's end of such a connection. It tells the listener the dialler's realm, or 0.
std::string make_routing_id(uint64_t realm);
/// Nothing if the connection has no trailers.
std::optional<uint64_t> realm_in(std::string_view routing_id);

/// The message as it travels to a peer in `realm`.
Message add_trailer(const Message& message, uint64_t realm);

/// Makes a message that has arrived whole again, and returns its sender's realm. Nothing, and the message is lost, if a
/// frame could not be borrowed. Throws Error if the trailer is malformed.
std::optional<uint64_t> take_trailer(Message& message);

/// A listener answers a message that it lost so with one that has no header. The dialler then lends no more on that
/// connection, and its caller's next repeat gets through.
inline bool refuses_loans(const Message& message) { return message.header.size() == 0; }

}  // namespace cistern::net
