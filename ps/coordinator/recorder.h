#pragma once

#include <optional>
#include <string>

#include "ps/coordinator/memo.h"
#include "ps/coordinator/reports.h"
#include "ps/store/checkpoint.h"

namespace cistern::ps {

/// The coordinator's way to a disk. Any call may throw Error, which fails the job.
class Recorder {
 public:
  virtual ~Recorder() = default;

  virtual void record(const TrainingRecord& record) = 0;
  virtual void record(const EvaluationRecord& record) = 0;

  /// Of this or an earlier coordinator; 0 if there is no record.
  virtual uint64_t last_recorded_step() { return 0; }

  /// Returns once the next coordinator is sure to find it.
  virtual void keep_memo(const Memo& memo) = 0;
  /// The run is over, so there is nothing to take over.
  virtual void forget_memo() = 0;

  struct Restart {
    std::string folder;
    std::vector<TableSpec> tables;
    Ledger progress;
    std::optional<EvaluationRecord> best;
    Trend trend;
  };
  /// Reads every checkpoint, so that `go_back` passes over those that are damaged.
  virtual void set_damaged_aside() {}
  /// The newest checkpoint, if there is one. Voids what was recorded after it.
  virtual std::optional<Restart> go_back() = 0;

  /// Makes the folder in which the servers write their parts, and returns it.
  virtual std::string begin_checkpoint(uint64_t step) = 0;
  /// Called once every part is written.
  virtual void commit_checkpoint(const std::string& folder, const Manifest& manifest) = 0;
  /// Called once the checkpoint is committed and its evaluation, if any, is over. One that is not `regular` was
  /// written only in case it scores best. Removes the checkpoints that are no longer to be kept.
  virtual void settle_checkpoint(const std::string& folder, bool regular,
                                 const std::optional<EvaluationRecord>& evaluation) = 0;
};

}  // namespace cistern::ps
