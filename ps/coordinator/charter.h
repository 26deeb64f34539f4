#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/job/job.h"
#include "ps/client/control.h"
#include "ps/coordinator/memo.h"
#include "ps/coordinator/reports.h"

namespace cistern::ps {

/// Merges the evaluators' partial metrics of one set, which the coordinator cannot read itself.
class Scoreboard {
 public:
  virtual ~Scoreboard() = default;

  /// Throws Error, changing nothing, for a malformed state.
  virtual void merge(const std::string& state) = 0;
  virtual uint64_t samples() const = 0;
  virtual Metrics results() const = 0;
  /// The examples that could not be scored. They are not among `samples`.
  virtual Failures failures() const { return {}; }
  /// Asked after each merge until it gives nothing: more work for the evaluators, with 0 rows.
  virtual std::optional<DataSplit> follow_up() { return std::nullopt; }
};

/// Takes the spans that members record.
class TraceSink {
 public:
  virtual ~TraceSink() = default;

  virtual bool has_room() const = 0;
  /// Throws nothing, since no trace is worth a job.
  virtual void add(const std::string& member, const Identity& identity, const std::string& spans) = 0;
};

/// What a coordinator is to do.
struct Charter {
  enum class Purpose {
    kServe,     ///< Hold tables for clients until stopped.
    kTrain,     ///< Lease out `train_splits`.
    kEvaluate,  ///< Score the restored weights once.
  };

  Purpose purpose = Purpose::kServe;
  std::string name;
  std::string job_text;  ///< Only passed on.
  TrainConfig train;
  EvaluationConfig evaluation;
  CheckpointConfig checkpoint;
  ClusterConfig cluster;
  bool shuffle = true;
  bool saves = true;  ///< False: no checkpoint is written.

  std::vector<TableSpec> tables;
  std::vector<DataSplit> train_splits;
  std::vector<uint64_t> pass_starts;   ///< The first split of each pass but the first. Shuffling keeps within passes.
  std::vector<DataSplit> eval_splits;  ///< Empty: nothing is evaluated.
  std::vector<std::string> eval_sets = {""};  ///< Their names; only the first may be "".
  uint64_t data_fingerprint = 0;
  std::function<std::unique_ptr<Scoreboard>()> make_scoreboard;
  Ranking ranking;

  std::string restore_from;               ///< A checkpoint's folder, or "".
  std::optional<Ledger> progress;         ///< Set to go on from that checkpoint; unset to take only its weights.
  std::optional<uint64_t> restored_rows;  ///< Of its sparse tables that `tables` names, if that is known.
  std::optional<EvaluationRecord> best;
  Trend trend;                     ///< That of the checkpoint that it goes on from.
  uint64_t last_view_version = 0;  ///< These two of the checkpoint that it starts from; its own come after them.
  uint64_t last_era = 0;

  uint32_t run = 1;                  ///< Random, so that members can tell this run from another at the same address.
  std::optional<Memo> memo;          ///< Set to take over a run whose coordinator died.
  Identity identity;                 ///< Of this process, with the address that members dial.
  std::shared_ptr<TraceSink> trace;  ///< Null: members record no spans.
  bool is_launched = false;          ///< A launcher starts the members that `scale` asks for.
  std::string access_option;         ///< What a member's command line needs to be let in, such as " --insecure".
  uint32_t max_rollbacks_in_a_row = 3;
  uint32_t awaited_trainers = 0;  ///< Work starts only when so many are ready.
  uint32_t awaited_evaluators = 0;
  std::string shared_folder;  ///< Unless "", a server gets shards only if it can write to this very folder.
};

}  // namespace cistern::ps
