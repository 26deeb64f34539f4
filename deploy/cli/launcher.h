#pragma once

#include <optional>
#include <string>
#include <vector>

#include "deploy/cli/launch.h"
#include "deploy/cli/placement.h"

namespace cistern::cli {

/// How a launcher and its coordinator talk: the coordinator reads its Launch from this descriptor and writes its
/// address, then its status again and again, a line each, to standard output.
inline constexpr int kLaunchDescriptor = 3;

struct LauncherOptions {
  std::vector<int> gpus;  ///< Empty to compute on the CPU.
  int folder_lock = -1;   ///< A descriptor for the coordinator to hold.
  bool shows_progress = true;
  std::optional<Duration> timeout;
  std::string http;  ///< These two go to the coordinator, unless empty.
  std::string trace;
};

struct LaunchOutcome {
  int exit_status = 0;
  std::string summary;  ///< As in summary.json.
};

/// Runs a job's roles as processes on this machine until it ends, restarting those that die and starting
/// those that `cistern scale` asks for.
/// A stop signal ends the job after a checkpoint, and a second one at once. No process outlives the call, or this one.
LaunchOutcome run_locally(const Launch& launch, const LauncherOptions& options);

}  // namespace cistern::cli
