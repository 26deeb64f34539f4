#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace cistern {

/// A linear warm-up, a plateau and a polynomial decay. A `decay_start` of 0 turns the decay off.
struct Schedule {
  uint64_t warmup_steps = 0;
  uint64_t decay_start = 0;
  uint64_t decay_steps = 1;
  double decay_power = 2;
  double end_lr = 0;

  bool operator==(const Schedule&) const = default;
};

struct OptimizerSpec {
  std::string type = "adam";
  double lr = 0.001;
  Schedule schedule;
  bool damping = true;                     ///< Weigh a dense update by its staleness.
  double weight_decay = 0;                 ///< Adds weight_decay * w to the gradient of each row that a push touches.
  std::map<std::string, double> settings;  ///< Those of this type, such as beta1. Absent ones take their default.

  /// The learning rate at a step, counted from 1.
  double rate_at(uint64_t step) const;
  /// A setting of this type, or its default.
  double setting(const std::string& name) const;

  bool operator==(const OptimizerSpec&) const = default;
};

/// The names that `type` may have.
std::vector<std::string> optimizer_types();

/// The settings of a known type, with their defaults.
std::map<std::string, double> optimizer_defaults(const std::string& type);

/// Throws BadInput for an unknown type or setting, or a value out of range.
void validate(const OptimizerSpec& spec);

}  // namespace cistern
