#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ps/client/control.h"
#include "ps/coordinator/trend.h"

/// What a coordinator tells its users, and the JSON for it.
namespace cistern::ps {

/// A value is absent where it is undefined.
using Metrics = std::vector<std::pair<std::string, std::optional<double>>>;

/// Examples that could not be scored.
struct Failures {
  uint64_t count = 0;
  std::vector<std::pair<std::string, std::string>> named;  ///< Some of them, each with its reason.
};

struct SetScores {
  std::string name;
  uint64_t samples = 0;
  Metrics metrics;
  double unseen_key_share = 0;
};

/// `samples`, `metrics` and `unseen_key_share` are those of the job's first set.
struct EvaluationRecord {
  enum class Result { kDone, kSkipped, kFailed };

  Result result = Result::kDone;
  std::string reason;  ///< Unless done.
  uint64_t step = 0;
  uint64_t samples = 0;
  Metrics metrics;
  double unseen_key_share = 0;
  uint64_t evaluators = 0;  ///< Those that scored a split.
  double seconds = 0;
  uint64_t finished_at_step = 0;
  std::vector<SetScores> sets;  ///< Those that have a name.
  Failures failures;            ///< With any, the result is incomplete.
  Trend trend;                  ///< Once this evaluation was taken in.

  /// The figure METRIC or SET/METRIC; null if there is none of that name.
  const std::optional<double>* find(const std::string& figure) const;
};

/// Orders evaluations by one metric.
struct Ranking {
  std::string metric;
  bool higher_is_better = true;

  /// Absent if the record lacks the metric or is incomplete.
  std::optional<double> value_of(const EvaluationRecord& record) const;
  /// False if `candidate` has no value.
  bool beats(const EvaluationRecord& candidate, const std::optional<EvaluationRecord>& holder) const;
};

/// Means are over the batches since the record before.
struct TrainingRecord {
  uint64_t step = 0;
  uint64_t samples = 0;
  double seconds = 0;
  double samples_per_second = 0;
  double loss = 0;
  double staleness = 0;
  uint64_t recomputed = 0;
  double learning_rate = 0;
  double compute_share = 0;  ///< Of the trainers' time; for the rest they waited for data or for the servers.
  double data_share = 0;
  double server_share = 0;
};

struct MemberStatus {
  std::string name;
  Identity identity;
  std::string state;
  ServerReport server;
  TrainingTotals totals;
  uint64_t shards = 0;  ///< Those that a server leads, and those that it backs up.
  uint64_t backups = 0;
  monitor::Usage usage;
  net::Traffic traffic;
};

struct Headcount {
  uint32_t trainers = 0;
  uint32_t servers = 0;
  uint32_t evaluators = 0;
};

struct Advice {
  std::string limited_by;  ///< trainers, servers, data or evaluators; "" until that is known.
  Headcount wanted;
};

/// What `cistern scale` has asked for so far.
struct ScaleRequest {
  uint64_t number = 0;  ///< Rises with each request.
  std::optional<uint32_t> trainers, servers, evaluators;
};

/// Counted over all the coordinators of a run.
struct Setbacks {
  uint64_t failovers = 0;
  uint64_t rollbacks = 0;
  uint64_t steps_repeated = 0;
  uint64_t coordinator_restarts = 0;
};

/// The run after its warm-up.
struct SteadyState {
  uint64_t warmup_steps = 0;
  double samples_per_second = 0;
  double loss = 0;
  double seconds = 0;
  TrainingTotals totals;  ///< These three are of all trainers.
  monitor::Histogram step_times;
  net::Traffic traffic;
};

struct Status {
  std::string name;
  std::string state;   ///< waiting, loading, serving, training, evaluating, saving; then succeeded, stopped or failed.
  std::string detail;  ///< What it waits for, or why it failed.
  Tally applied;
  uint64_t total_steps = 0;
  uint64_t rows = 0;
  double seconds = 0;
  double samples_per_second = 0;  ///< Since this run began to train.
  std::optional<double> seconds_left;
  TrainingTotals totals;
  std::optional<TrainingRecord> training;
  std::optional<SteadyState> steady;
  std::optional<EvaluationRecord> evaluation;  ///< The last that was done.
  std::optional<EvaluationRecord> best;
  std::string checkpoint;  ///< The folder of the last one.
  Identity coordinator;
  Setbacks setbacks;
  uint64_t moves_left = 0;  ///< Copies of shards that are still to be made or handed over.
  Advice advice;
  std::optional<ScaleRequest> scale_request;
  std::vector<MemberStatus> members;
  bool stopped_early = false;
  std::shared_ptr<const View> view;
  monitor::Histogram step_times;  ///< Of the steps in `totals`.
};

/// One line each.
std::string to_json(const TrainingRecord& record);
std::string to_json(const EvaluationRecord& record);
std::string to_json(const Status& status);

/// The content of summary.json.
std::string to_summary(const Status& status);

/// Throws Error unless `json` is an evaluation that was done.
EvaluationRecord read_evaluation(const std::string& json);

/// The lines of `metrics_jsonl` up to a step.
std::string records_through(const std::string& metrics_jsonl, uint64_t step);
/// The highest step of those records, or 0.
uint64_t last_step_in(const std::string& metrics_jsonl);

/// For people: "12,345", "7.5" or "0.042".
std::string format_rate(double per_second);

/// For people: "auc 0.7512, logloss 0.4710".
std::string describe(const Metrics& metrics);
/// That for each set, with its count, and what failed.
std::string describe(const EvaluationRecord& record);

}  // namespace cistern::ps
