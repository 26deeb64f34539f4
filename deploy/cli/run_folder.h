#pragma once

#include <string>

#include "common/base/files.h"
#include "deploy/cli/launch.h"

namespace cistern::cli {

/// Holds the coordinator's address while it runs.
inline constexpr const char* kAddressFile = "/coordinator.address";
/// Where the launcher's servers keep their working files.
inline constexpr const char* kWorkFolder = "/.work";

struct RunOptions {
  std::string out;
  bool resume = false;
  bool overwrite = false;
  std::string init_from;
};

/// Throws BadInput if the options contradict each other or what is in the folder. Changes nothing.
void check_run_folder(const RunOptions& options);

/// Makes the folder ready for the run: decides which checkpoint it starts from, clears or trims what is there, and
/// writes job.yaml and `header` as the start of train.log. Returns a lock that keeps other jobs out for as long as any
/// process holds it. Throws BadInput before it changes anything, and Error if no checkpoint is whole.
Descriptor open_run_folder(const RunOptions& options, Launch& launch, const std::string& header);

/// If the folder has this very job, whose coordinator died before it ended, returns its lock and leaves all in it as
/// it is. Else returns none.
Descriptor take_over_run_folder(const std::string& folder, Launch& launch);

/// Whether a job holds the folder's lock.
bool is_running(const std::string& run_folder);

}  // namespace cistern::cli
