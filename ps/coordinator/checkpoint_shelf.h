#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "ps/coordinator/reports.h"
#include "ps/store/checkpoint.h"

namespace cistern::ps {

struct ShelvedCheckpoint {
  std::string folder;
  uint64_t step = 0;
  std::optional<EvaluationRecord> evaluation;
};

/// The checkpoints of a run folder, oldest first, whole or damaged. Those still being written or removed are left out.
std::vector<ShelvedCheckpoint> find_checkpoints(const std::string& run_folder);

/// Null if none has the metric.
const ShelvedCheckpoint* best_of(const std::vector<ShelvedCheckpoint>& checkpoints, const Ranking& ranking);

/// Adds checkpoints to a run folder and removes those that are not to be kept. Only the folder's one writer may
/// hold one. Each call throws Error if the disk fails it.
class CheckpointShelf {
 public:
  /// Removes what an earlier run left unfinished.
  CheckpointShelf(const std::string& run_folder, const CheckpointConfig& config, Ranking ranking);

  /// As Recorder describes them.
  std::string begin(uint64_t step);
  void commit(const std::string& folder, const Manifest& manifest);
  void settle(const std::string& folder, bool regular, const std::optional<EvaluationRecord>& evaluation);

 private:
  void prune();

  const std::string parent_;
  const CheckpointConfig config_;
  const Ranking ranking_;
  std::vector<ShelvedCheckpoint> settled_;  ///< Oldest first.
  std::vector<std::string> contenders_;     ///< The folders of those that are kept only while they are the best.
};

/// Deletes a checkpoint. Throws Error.
void discard(const std::string& folder);

/// Takes a damaged checkpoint off the shelf without deleting it. Returns its new place.
std::string set_aside(const ShelvedCheckpoint& checkpoint);

}  // namespace cistern::ps
