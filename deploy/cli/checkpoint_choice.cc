#include "deploy/cli/checkpoint_choice.h"

#include <algorithm>
#include <filesystem>

#include "common/base/log.h"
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

void check_fits(const Job& job, const ps::Manifest& manifest, const std::string& checkpoint, bool with_optimizer) {
  const nn::ModelPlan model = nn::plan_model(job);
  for (const auto* tables : {&model.tables, &model.tensors}) {
    for (const TableSpec& table : *tables) {
      const auto stored = std::find_if(manifest.tables.begin(), manifest.tables.end(),
                                       [&](const TableSpec& each) { return each.name == table.name; });
      if (stored == manifest.tables.end())
        throw BadInput("the model needs {}, which {} lacks", quote(table.name), checkpoint);
      if (stored->dim != table.dim || stored->dense_size != table.dense_size) {
        throw BadInput("{} has {} in the model but {} in {}", quote(table.name), shape_of(table), shape_of(*stored),
                       checkpoint);
      }
      if (with_optimizer && stored->optimizer.type != table.optimizer.type) {
        throw BadInput("{} was trained with {}, not {}; to change that, start a new run with --init-from",
                       quote(table.name), stored->optimizer.type, table.optimizer.type);
      }
    }
  }
}

// These name the batches that the ledgers count.
void check_same_batches(const Launch& launch, const ps::Manifest& manifest) {
  const Job& job = launch.job;
  const Job before = stored_job(manifest, launch.restore_from);
  std::string change;
  if (manifest.data_fingerprint != launch.data_fingerprint) change = "the training data has changed";
  if (before.data.shuffle != job.data.shuffle) change = "data.shuffle has changed";
  if (before.train.mode == Mode::kAsync && job.train.mode == Mode::kSync) change = "train.mode was async";
  if (manifest.seed != job.train.seed) change = fmt::format("train.seed was {}", manifest.seed);
  if (manifest.batch_size != job.train.batch_size) change = fmt::format("train.batch_size was {}", manifest.batch_size);
  if (change.empty()) return;
  throw BadInput("cannot resume {}: {}; put it back, or start a new run from these weights with --init-from",
                 launch.run_folder, change);
}

}  // namespace

std::vector<ps::ShelvedCheckpoint> require_checkpoints(const std::string& run_folder) {
  auto checkpoints = ps::find_checkpoints(run_folder);
  if (checkpoints.empty()) {
    throw BadInput("{} {}; name the folder that `cistern train --out` wrote", run_folder,
                   fs::is_directory(run_folder) ? "holds no checkpoint" : "is no folder");
  }
  return checkpoints;
}

std::string choose_checkpoint(const std::string& folder, const std::string& step) {
  std::error_code absent;
  const fs::path path = fs::canonical(folder, absent);
  if (step.empty() && path.filename().string().starts_with("step-") && !fs::exists(path / "checkpoints")) return path;
  const auto checkpoints = require_checkpoints(absent ? folder : path.string());
  const std::string& newest = checkpoints.back().folder;
  if (step.empty()) return newest;
  if (step == "best") {
    const auto* best = ps::best_of(checkpoints, ranking_of(stored_job(ps::read_manifest(newest), newest)));
    if (best == nullptr) throw BadInput("no checkpoint of {} has a score, so there is no best one yet", folder);
    return best->folder;
  }
  std::vector<std::string> steps;
  for (const auto& checkpoint : checkpoints) {
    if (steps.emplace_back(std::to_string(checkpoint.step)) == step) return checkpoint.folder;
  }
  throw BadInput("--step {} names no checkpoint of {}; give `best` or one of: {}", quote(step), folder, join(steps));
}

Job job_of(const std::string& checkpoint, const std::vector<std::string>& overrides) {
  const ps::Manifest manifest = ps::read_manifest(checkpoint);
  Job job = stored_job(manifest, checkpoint, overrides);
  job.cluster.shards = manifest.shard_count;
  check_fits(job, manifest, checkpoint, true);
  return job;
}

std::string choose_warm_start(const std::string& folder, Launch& launch) {
  launch.restore_from = choose_checkpoint(folder, "");
  const ps::Manifest manifest = ps::read_manifest(launch.restore_from);
  check_fits(launch.job, manifest, launch.restore_from, false);
  launch.job.cluster.shards = manifest.shard_count;
  std::string text = fmt::format("starting from the weights of {}\n", launch.restore_from);
  for (size_t id = 0; id < manifest.tables.size(); ++id) {
    const TableSpec& stored = manifest.tables[id];
    if (stored.is_dense()) continue;
    const auto& tables = launch.job.tables;
    const bool used =
        std::any_of(tables.begin(), tables.end(), [&](const TableConfig& table) { return table.name == stored.name; });
    text += fmt::format("  table {}: {} rows {}\n", quote(stored.name), format_count(manifest.rows.at(id)),
                        used ? "loaded" : "left out, as the model has no such table");
  }
  return text;
}

uint64_t choose_resumption(Launch& launch) {
  auto checkpoints = ps::find_checkpoints(launch.run_folder);
  std::vector<ps::ShelvedCheckpoint> damaged;
  for (; !checkpoints.empty(); checkpoints.pop_back()) {
    const auto problems = ps::verify_checkpoint(checkpoints.back().folder);
    if (problems.empty()) break;
    log::warning("passing over the checkpoint of step {}: {}", checkpoints.back().step, join(problems, "; "));
    damaged.push_back(checkpoints.back());
  }
  if (checkpoints.empty()) {
    throw Error("no checkpoint of {} is whole; restore the folder from a copy, or start again with --overwrite",
                launch.run_folder);
  }
  launch.restore_from = checkpoints.back().folder;
  launch.restore_progress = true;
  const ps::Manifest manifest = ps::read_manifest(launch.restore_from);
  if (launch.purpose == ps::Charter::Purpose::kServe) {
    if (!manifest.job.empty()) throw BadInput("{} belongs to a job; name its job file too", launch.run_folder);
  } else {
    check_same_batches(launch, manifest);
    check_fits(launch.job, manifest, launch.restore_from, true);
  }
  launch.job.cluster.shards = manifest.shard_count;
  for (const auto& checkpoint : damaged) log::warning("moved a damaged checkpoint to {}", ps::set_aside(checkpoint));
  return manifest.step();
}

}  // namespace cistern::cli
