#pragma once

#include <string>

#include "deploy/cli/launch.h"
#include "ps/coordinator/checkpoint_shelf.h"

/// Which checkpoint a command starts from.
namespace cistern::cli {

/// `folder` is a run folder or one checkpoint's own. Throws BadInput if it holds none.
std::vector<ps::ShelvedCheckpoint> require_checkpoints(const std::string& folder);

/// By the first metric of the newest score. Null if none has a score.
const ps::ShelvedCheckpoint* best_checkpoint(const std::vector<ps::ShelvedCheckpoint>& checkpoints);

/// `step` is "", for the newest, "best" or a number. Returns the absolute path of a checkpoint that it has verified.
/// Throws BadInput, listing what there is, and Error, naming the file, if that one is damaged.
std::string choose_checkpoint(const std::string& folder, const std::string& step);

/// The job that wrote a checkpoint, with `overrides` applied. Throws Error if the checkpoint is damaged, and BadInput
/// if the overrides change the shape of the model.
Job job_of(const std::string& checkpoint, const std::vector<std::string>& overrides);

/// Has the launch start from the newest weights in `folder`. Returns lines that give the rows of each table.
/// Throws BadInput unless they fit its model.
std::string choose_warm_start(const std::string& folder, Launch& launch);

/// Has the launch go on from its run folder's newest whole checkpoint, and sets damaged ones aside. Returns lines that
/// say so. Throws BadInput if the job has changed too much, and Error if no checkpoint is whole.
std::string choose_resumption(Launch& launch);

}  // namespace cistern::cli
