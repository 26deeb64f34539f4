#include "common/net/access.h"
#include "common/base/process.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/keys.h"
#include "common/net/stream.h"

namespace cistern::net {

Access Access::with_keys(const std::string& folder) { return {std::make_shared<const Keys>(read_keys(folder))}; }

Access Access::from_environment() {
  if (const std::string folder = environment_variable(kKeysVariable); !folder.empty()) return with_keys(folder);
  const std::string insecure = environment_variable(kInsecureVariable);
  if (!insecure.empty() && insecure != "0" && insecure != "1") {
    throw BadInput("{} must be 1 or 0, not {}", kInsecureVariable, quote(insecure));
  }
  return {.insecure = insecure == "1"};
}

void Access::check_listen(const std::string& address) const {
  const Address wanted = Address::parse(address);
  if (keys && !keys->is_server()) {
    throw BadInput("{} holds a client's key; a coordinator or server needs the folder with server.key", keys->folder);
  }
  if (keys || insecure || wanted.is_loopback()) return;
  try {
    if (Endpoint::resolve(wanted).is_loopback()) return;
  } catch (const Error&) {
    return;  // Listening will say what is wrong with the name.
  }
  throw BadInput(
      "other hosts could reach {}; make keys with `cistern keygen DIR` and give every role --keys DIR, or give "
      "--insecure to let anyone in",
      address);
}

}  // namespace cistern::net
