#include "ps/coordinator/wait.h"

#include <algorithm>

#include "common/base/log.h"
#include "common/base/units.h"

namespace cistern::ps {
namespace {

constexpr Duration kLongestQuiet = std::chrono::minutes(5);

}  // namespace

std::string Wait::note(const std::string& what, Duration patience, Duration usual, Time now) {
  if (what != awaited_) {
    awaited_ = what;
    notice_.clear();
    since_ = now;
    next_complaint_ = now + usual;
  }
  if (what.empty()) return "";
  const Duration waited = now - since_;
  if (waited > patience) return fmt::format("gave up after {} of {}", format_duration(waited), hindrance());
  if (now < next_complaint_) return "";
  log::warning("{} ({} so far)", hindrance(), format_duration(waited));
  if (!charter_.is_launched)
    notice_ = fmt::format("the coordinator at {} is waiting for {}", charter_.identity.address, what);
  next_complaint_ = now + std::min(waited, kLongestQuiet);
  return "";
}

std::string Wait::hindrance() const {
  std::string obstacle = links_.first_obstacle();
  if (awaited_.empty()) return obstacle;
  return "waiting for " + awaited_ + (obstacle.empty() ? "" : "; " + obstacle);
}

std::string Wait::lacking(size_t have, size_t want, Role role) const {
  if (have >= want) return "";
  const std::string missing = fmt::format("{} of {} {}s", want - have, want, name_of(role));
  return missing + (charter_.is_launched ? " to start" : how_to_start(role));
}

std::string Wait::first_of(Role role) const {
  const std::string one = role == Role::kEvaluator ? "an evaluator" : "a trainer";
  return one + (charter_.is_launched ? "" : how_to_start(role)) + "; the job has none";
}

std::string Wait::how_to_start(Role role) const {
  return fmt::format(", which `cistern {} --coordinator {}{}` starts", name_of(role), charter_.identity.address,
                     charter_.access_option);
}

}  // namespace cistern::ps
