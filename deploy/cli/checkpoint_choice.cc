#include "deploy/cli/checkpoint_choice.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <tuple>

#include "common/base/text.h"
#include "common/nn/model.h"

namespace cistern::cli {
namespace {

namespace fs = std::filesystem;

Job stored_job(const ps::Manifest& manifest, const std::string& checkpoint,
               const std::vector<std::string>& overrides = {}) {
  if (manifest.job.empty()) throw BadInput("{} was written by a service with no job, so it has no model", checkpoint);
  return parse_job(manifest.job, checkpoint + "/job", overrides);
}

std::string shape_of(const TableSpec& table) {
  return table.is_dense() ? fmt::format("{} values", table.dense_size) : fmt::format("rows of {}", table.dim);
}

// Weights go with a column's place, not its name.
template <typename Column, typename NameOf>
void check_order(const char* key, const std::vector<Column>& stored, const std::vector<Column>& given, NameOf name_of,
                 const std::string& checkpoint) {
  std::map<std::string, size_t> places;
  for (const Column& column : stored) places.emplace(std::invoke(name_of, column), places.size());
  for (size_t place = 0; place < given.size(); ++place) {
    const auto found = places.find(std::invoke(name_of, given[place]));
    if (found == places.end() || found->second == place || given.size() != stored.size()) continue;
    throw BadInput("{} has {} in place {}, but {} was trained with it in place {}; list the columns in that order", key,
                   quote(found->first), place + 1, checkpoint, found->second + 1);
  }
}

void check_columns(const Job& job, const Job& before, const std::string& checkpoint) {
  check_order("data.label", before.data.labels, job.data.labels, &LabelColumn::name, checkpoint);
  check_order("data.dense", before.data.dense, job.data.dense, std::identity(), checkpoint);
  check_order("data.sparse", before.data.sparse, job.data.sparse, &SparseColumn::name, checkpoint);
}

void check_fits(const Job& job, const ps::Manifest& manifest, const std::string& checkpoint, bool with_optimizer) {
  if (job.has_entries()) return;  // Its code is held to the tables as it declares them.
  constexpr const char* kRemedy =
      "to use these weights, keep the model, tables and columns of that run's job.yaml; another model must start "
      "afresh";
  const nn::ModelPlan model = nn::plan_model(job);
  for (const auto* tables : {&model.tables, &model.tensors}) {
    for (const TableSpec& table : *tables) {
      const auto stored = std::find_if(manifest.tables.begin(), manifest.tables.end(),
                                       [&](const TableSpec& each) { return each.name == table.name; });
      if (stored == manifest.tables.end())
        throw BadInput("the model needs {}, which {} lacks; {}", quote(table.name), checkpoint, kRemedy);
      if (stored->dim != table.dim || stored->dense_size != table.dense_size) {
        throw BadInput("{} has {} in the model but {} in {}; {}", quote(table.name), shape_of(table), shape_of(*stored),
                       checkpoint, kRemedy);
      }
      if (with_optimizer && stored->optimizer.type != table.optimizer.type) {
        throw BadInput("{} was trained with {}, not {}; to change that, start a new run with --init-from",
                       quote(table.name), stored->optimizer.type, table.optimizer.type);
      }
    }
  }
}

// These name the batches that the ledgers count.
void check_same_batches(const Launch& launch, const ps::Manifest& manifest, const Job& before) {
  if (manifest.step() == 0 && manifest.data_fingerprint == 0) return;  // Imported weights have met no data.
  const Job& job = launch.job;
  std::string change;
  if (!job.has_entries() && manifest.data_fingerprint != launch.data_fingerprint)
    change = "the training data has changed";
  const auto columns = [](const DataConfig& data) {
    return std::tie(data.labels, data.weight, data.dense, data.sparse, data.log_dense);
  };
  if (columns(before.data) != columns(job.data)) change = "the data's columns have changed";
  if (before.model.pooling != job.model.pooling) change = "model.pooling has changed";
  if (before.data.shuffle != job.data.shuffle) change = "data.shuffle has changed";
  if (before.train.mode == Mode::kAsync && job.train.mode == Mode::kSync) change = "train.mode was async";
  if (manifest.seed != job.train.seed) change = fmt::format("train.seed was {}", manifest.seed);
  if (before.has_entries() != job.has_entries()) change = "train.entry has been added or removed";
  if (!job.has_entries() && manifest.batch_size != job.train.batch_size)
    change = fmt::format("train.batch_size was {}", manifest.batch_size);
  if (change.empty()) return;
  throw BadInput("cannot resume {}: {}; put it back, or start a new run from these weights with --init-from",
                 launch.run_folder, change);
}

// The number of shards is a property of the checkpoint.
void take_shards(Job& job, const ps::Manifest& manifest, const std::string& checkpoint) {
  job.cluster.shards = manifest.shard_count;
  if (job.cluster.servers <= job.cluster.shards) return;
  throw BadInput("{} has {} shards, too few for {} servers; lower cluster.servers", checkpoint, manifest.shard_count,
                 job.cluster.servers);
}

std::string steps_of(const std::vector<ps::ShelvedCheckpoint>& checkpoints) {
  std::vector<std::string> steps(checkpoints.size());
  std::ranges::transform(checkpoints, steps.begin(), [](const auto& each) { return std::to_string(each.step); });
  return join(steps);
}

const ps::ShelvedCheckpoint& pick(const std::vector<ps::ShelvedCheckpoint>& checkpoints, const std::string& folder,
                                  const std::string& step) {
  if (step.empty()) return checkpoints.back();
  if (step == "best") {
    for (const auto& each : checkpoints) {
      if (!each.problem.empty()) throw Error("cannot tell which checkpoint is best: {}; name a --step", each.problem);
    }
    if (const auto* best = best_checkpoint(checkpoints)) return *best;
    throw BadInput("no checkpoint of {} has a score, so there is no best one yet", folder);
  }
  for (const auto& each : checkpoints) {
    if (std::to_string(each.step) == step) return each;
  }
  throw BadInput("--step {} names no checkpoint of {}; give `best` or one of: {}", quote(step), folder,
                 steps_of(checkpoints));
}

}  // namespace

std::vector<ps::ShelvedCheckpoint> require_checkpoints(const std::string& folder) {
  std::error_code absent;
  const fs::path path = fs::canonical(folder, absent);
  if (absent || !fs::is_directory(path))
    throw BadInput("{} is no folder; name the one that `cistern train --out` wrote", folder);
  // A look misses both if a running job replaces its only checkpoint meanwhile.
  std::vector<ps::ShelvedCheckpoint> checkpoints;
  for (int look = 0; look < 3 && checkpoints.empty(); ++look) checkpoints = ps::find_checkpoints(path);
  const bool is_checkpoint = fs::exists(path / "manifest") || path.parent_path().filename() == "checkpoints";
  if (checkpoints.empty() && is_checkpoint && !ps::is_unfinished(path))
    checkpoints.push_back(ps::describe_checkpoint(path));
  if (checkpoints.empty())
    throw BadInput("{} holds no checkpoint; name the folder that `cistern train --out` wrote", folder);
  return checkpoints;
}

const ps::ShelvedCheckpoint* best_checkpoint(const std::vector<ps::ShelvedCheckpoint>& checkpoints) {
  for (auto each = checkpoints.rbegin(); each != checkpoints.rend(); ++each) {
    if (!each->evaluation || each->evaluation->metrics.empty()) continue;
    try {
      return ps::best_of(checkpoints, ranking_of(stored_job(ps::read_manifest(each->folder), each->folder)));
    } catch (const Error&) {
      if (!ps::is_unfinished(each->folder)) throw;  // Else a running job has removed it since.
    }
  }
  return nullptr;
}

std::string choose_checkpoint(const std::string& folder, const std::string& step) {
  const auto checkpoints = require_checkpoints(folder);
  const ps::ShelvedCheckpoint& chosen = pick(checkpoints, folder, step);
  const auto problems = ps::verify_checkpoint(chosen.folder);
  if (problems.empty()) return chosen.folder;
  if (ps::is_unfinished(chosen.folder))
    throw Error("{}: a running job has just removed it; try again or name an older one", chosen.folder);
  throw Error("cannot use the checkpoint of step {}: {}{}", chosen.step, join(problems, "; "),
              checkpoints.size() > 1 ? "; `cistern checkpoint verify` shows which others are whole" : "");
}

Job job_of(const std::string& checkpoint, const std::vector<std::string>& overrides) {
  const ps::Manifest manifest = ps::read_manifest(checkpoint);
  Job job = stored_job(manifest, checkpoint, overrides);
  if (!overrides.empty()) check_columns(job, stored_job(manifest, checkpoint), checkpoint);
  take_shards(job, manifest, checkpoint);
  check_fits(job, manifest, checkpoint, true);
  return job;
}

std::string choose_warm_start(const std::string& folder, Launch& launch) {
  launch.restore_from = choose_checkpoint(folder, "");
  const ps::Manifest manifest = ps::read_manifest(launch.restore_from);
  if (!manifest.job.empty()) check_columns(launch.job, stored_job(manifest, launch.restore_from), launch.restore_from);
  check_fits(launch.job, manifest, launch.restore_from, false);
  take_shards(launch.job, manifest, launch.restore_from);
  std::string text = fmt::format("starting from the weights of {}\n", launch.restore_from);
  for (size_t id = 0; id < manifest.tables.size(); ++id) {
    const TableSpec& stored = manifest.tables[id];
    if (stored.is_dense()) continue;
    const auto& tables = launch.job.tables;
    const bool used =
        launch.job.has_entries() ||
        std::any_of(tables.begin(), tables.end(), [&](const TableConfig& table) { return table.name == stored.name; });
    text += fmt::format("  table {}: {} rows {}\n", quote(stored.name), format_count(manifest.rows.at(id)),
                        used ? "loaded" : "left out, as the model has no such table");
  }
  return text;
}

std::string choose_resumption(Launch& launch) {
  const auto [whole, damaged] = ps::sort_out_checkpoints(launch.run_folder);
  if (whole.empty()) {
    throw Error("no checkpoint of {} is whole; restore the folder from a copy, or start again with --overwrite",
                launch.run_folder);
  }
  launch.restore_from = whole.back().folder;
  launch.restore_progress = true;
  const ps::Manifest manifest = ps::read_manifest(launch.restore_from);
  if (launch.purpose == ps::Charter::Purpose::kServe) {
    if (!manifest.job.empty()) throw BadInput("{} belongs to a job; name its job file too", launch.run_folder);
  } else {
    const Job before = stored_job(manifest, launch.restore_from);
    check_same_batches(launch, manifest, before);
    check_columns(launch.job, before, launch.restore_from);
    check_fits(launch.job, manifest, launch.restore_from, true);
  }
  if (launch.awaits_dataset()) launch.data_fingerprint = manifest.data_fingerprint;
  take_shards(launch.job, manifest, launch.restore_from);
  std::string text;
  for (const auto& checkpoint : damaged) {
    text += fmt::format("the checkpoint of step {} is damaged, and was moved to {}\n", checkpoint.step,
                        ps::set_aside(checkpoint));
  }
  return text + fmt::format("resuming at step {} from {}\n", manifest.step(), launch.restore_from);
}

}  // namespace cistern::cli
