#pragma once

#include <cstdint>
#include <string>

namespace cistern::net {

struct Address {
  std::string host;  ///< A name, an IPv4 address, or an IPv6 address in brackets.
  uint16_t port = 0;

  /// Throws BadInput unless `text` is HOST:PORT.
  static Address parse(const std::string& text);

  std::string text() const { return host + ":" + std::to_string(port); }
  bool is_wildcard() const { return host == "0.0.0.0" || host == "*" || host == "[::]"; }
};

std::string host_name();

}  // namespace cistern::net
