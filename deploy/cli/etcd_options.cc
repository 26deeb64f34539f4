#include "deploy/cli/etcd_options.h"

#include <cstdlib>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/net/address.h"
#include "ps/client/leader.h"

namespace cistern::cli {
namespace {

void check_named(const std::string& coordinator) {
  try {
    ps::check_coordinator(coordinator);
    if (!etcd::is_locator(coordinator) && net::Address::parse(coordinator).port == 0)
      throw BadInput("needs the port that the coordinator printed, not 0");
  } catch (const BadInput& error) {
    throw BadInput("--coordinator: {}", error.what());
  }
}

}  // namespace

void locate_coordinator(Arguments& arguments, CoordinatorUse use) {
  std::string& named = use == CoordinatorUse::kAsks ? arguments.target : arguments.coordinator;
  if (!arguments.etcd)
    arguments.etcd = named.empty() && !arguments.launched ? environment_variable("CISTERN_ETCD") : "";
  const etcd::Settings given{
      .prefix = arguments.etcd_prefix, .ca = arguments.etcd_ca, .cert = arguments.etcd_cert, .key = arguments.etcd_key};
  if (!arguments.etcd->empty()) {
    const std::string locator = etcd::to_locator(etcd::settle(*arguments.etcd, given));
    // A run folder also knows how its job has ended.
    if (use != CoordinatorUse::kAsks || named.empty()) named = locator;
    return;
  }
  if (!(given.prefix + given.ca + given.cert + given.key).empty())
    throw BadInput("--etcd-prefix, --etcd-ca, --etcd-cert and --etcd-key need --etcd");
  if (use == CoordinatorUse::kLeads) return;
  if (named.empty()) named = environment_variable("CISTERN_COORDINATOR");
  if (!named.empty() && use != CoordinatorUse::kAsks) check_named(named);
  if (named.empty() && use == CoordinatorUse::kJoins)
    throw BadInput("--coordinator HOST:PORT or --etcd URL is required");
  if (named.empty() && use == CoordinatorUse::kAsks) throw BadInput("DIR, HOST:PORT or --etcd URL is required");
}

}  // namespace cistern::cli
