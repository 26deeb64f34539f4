#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace cistern {

using Timeout = std::chrono::duration<double>;

struct ClientOptions {
  Timeout connect_timeout{10};  ///< For the coordinator's first answer.
  Timeout timeout{300};         ///< For each later wait that is given none. Waits for a batch have no limit.
  bool is_trainer = false;      ///< It is one of a job's trainers, and so ends with the job's training.
  std::string device;           ///< Shown by `cistern status`.
  /// Called about 20 times a second by a thread that waits. What it throws ends the wait.
  std::function<void()> while_waiting;
  /// A folder from `cistern keygen`. If neither of these two is set, CISTERN_KEYS and CISTERN_INSECURE decide.
  std::string keys;
  bool insecure = false;  ///< Without keys, also trust a loopback port of another user.
};

/// As in the job file. `settings` has every number: lr, weight_decay, warmup_steps, beta1 and so on.
/// A tensor with the type `average` is a buffer: what is pushed is an observation, which is never clipped.
struct OptimizerOptions {
  std::string type = "adam";
  std::map<std::string, double> settings;
};

/// New weights are uniform in center ± spread.
struct InitOptions {
  float center = 0;
  float spread = 0;
};

struct TableOptions {
  std::string name;
  uint32_t dim = 0;
  OptimizerOptions optimizer;
  InitOptions init{0, 0.05F};
  uint32_t admit_after = 1;   ///< A row is created once so many pushes have held its key.
  uint64_t expire_after = 0;  ///< A key is forgotten after so many steps without a push; 0: never.
};

struct TensorOptions {
  std::string name;
  std::vector<uint64_t> shape;
  OptimizerOptions optimizer;
  std::span<const float> start;  ///< Copied. If it is empty, `init` gives the start values.
  InitOptions init;
  bool adopt = false;  ///< If a tensor has this name and shape already, its optimizer and init stand.
};

/// What is left unset is the job's.
struct DatasetOptions {
  uint64_t size = 0;
  std::optional<uint32_t> batch_size;
  std::optional<uint64_t> epochs;     ///< 0: no limit.
  std::optional<uint64_t> max_steps;  ///< 0: no limit.
  std::optional<uint64_t> seed;
  std::optional<bool> shuffle;
};

}  // namespace cistern
