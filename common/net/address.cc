#include "common/net/address.h"

#include <unistd.h>

#include <array>
#include <charconv>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cistern::net {

Address Address::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string::npos && colon > 0 && text.find_first_of("/; ") == std::string::npos) {
    Address address{text.substr(0, colon)};
    const char* end = text.data() + text.size();
    const auto [rest, status] = std::from_chars(text.data() + colon + 1, end, address.port);
    if (status == std::errc() && rest == end) return address;
  }
  throw BadInput("{} is not an address; write HOST:PORT, such as 127.0.0.1:7070", quote(text));
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

}  // namespace cistern::net
