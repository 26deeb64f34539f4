#include "common/job/optimizer_spec.h"

#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/optimizer_types.h"

namespace cistern {
namespace {

struct Setting {
  std::string name;
  double initial = 0;
  double lowest = 0;
  double below = 1e30;
};
using Settings = std::vector<Setting>;

#define CISTERN_ENTRY(name, ...) {#name, Settings{__VA_ARGS__}},

const std::map<std::string, Settings>& catalog() {
  static const std::map<std::string, Settings> kCatalog{CISTERN_OPTIMIZER_TYPES(CISTERN_ENTRY)};
  return kCatalog;
}

const Settings& settings_of(const std::string& type) {
  const auto found = catalog().find(type);
  if (found == catalog().end()) {
    throw BadInput("unknown optimizer {}; use one of {}", quote(type), join(optimizer_types()));
  }
  return found->second;
}

const Setting& setting_of(const std::string& type, const std::string& name) {
  const Settings& known = settings_of(type);
  const auto found = std::ranges::find(known, name, &Setting::name);
  if (found == known.end()) throw BadInput("the optimizer {} has no setting {}", type, quote(name));
  return *found;
}

void require_range(const std::string& name, double value, double lowest, double below) {
  if (!(value >= lowest && value < below)) {
    throw BadInput("the optimizer's {} must be at least {} and below {}, not {}", name, lowest, below, value);
  }
}

}  // namespace

double OptimizerSpec::rate_at(uint64_t step) const {
  if (step < schedule.warmup_steps) return lr * static_cast<double>(step) / static_cast<double>(schedule.warmup_steps);
  if (schedule.decay_start == 0 || step <= schedule.decay_start) return lr;
  const uint64_t decayed = step - schedule.decay_start;
  if (decayed >= schedule.decay_steps) return schedule.end_lr;
  const double left = static_cast<double>(schedule.decay_steps - decayed) / static_cast<double>(schedule.decay_steps);
  return std::max(schedule.end_lr, lr * std::pow(left, schedule.decay_power));
}

double OptimizerSpec::setting(const std::string& name) const {
  const auto found = settings.find(name);
  return found != settings.end() ? found->second : setting_of(type, name).initial;
}

std::vector<std::string> optimizer_types() {
  std::vector<std::string> types;
  for (const auto& entry : catalog()) types.push_back(entry.first);
  return types;
}

std::map<std::string, double> optimizer_defaults(const std::string& type) {
  std::map<std::string, double> defaults;
  for (const Setting& setting : settings_of(type)) defaults[setting.name] = setting.initial;
  return defaults;
}

void validate(const OptimizerSpec& spec) {
  settings_of(spec.type);
  for (const auto& [name, value] : spec.settings) {
    const Setting& setting = setting_of(spec.type, name);
    require_range(name, value, setting.lowest, setting.below);
  }
  require_range("lr", spec.lr, 0, 1e30);
  require_range("weight_decay", spec.weight_decay, 0, 1e30);
  require_range("end_lr", spec.schedule.end_lr, 0, 1e30);
  require_range("decay_power", spec.schedule.decay_power, 0, 1e3);
}

}  // namespace cistern
