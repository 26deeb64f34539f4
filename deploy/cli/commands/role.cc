#include "deploy/cli/commands/role.h"

#include <unistd.h>

#include "common/base/log.h"
#include "common/base/thread_pool.h"
#include "common/net/address.h"
#include "deploy/cli/access_choice.h"

namespace cistern::cli {

void enter_role(const char* role, const Arguments& arguments) {
  log::set_name(fmt::format("{}[{}]", role, ::getpid()));
  log::stop_waiting_for_reader();
  const net::Address listen = net::Address::parse(arguments.listen);
  if (!arguments.advertise.empty()) net::advertised(listen, arguments.advertise);
  const bool listens = role == std::string_view("coordinator") || role == std::string_view("server");
  settle_access(listens ? arguments.listen : "");
}

size_t threads_of(const Arguments& arguments) { return arguments.threads == 0 ? available_cores() : arguments.threads; }

}  // namespace cistern::cli
