#include "ps/coordinator/checkpoint_shelf.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/log.h"

namespace cistern::ps {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
// Tells a checkpoint that never came to exist from one that has lost its manifest.
constexpr const char* kUnfinished = "/UNFINISHED";
constexpr const char* kEvaluation = "/evaluation.json";

std::optional<uint64_t> step_of(const fs::path& folder) {
  const std::string name = folder.filename();
  uint64_t step = 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const auto parsed = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return parsed.ec == std::errc() ? std::optional(step) : std::nullopt;
}

std::vector<std::string> step_folders(const std::string& parent) {
  std::vector<std::string> folders;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(parent, absent)) {
    if (entry.is_directory(absent) && step_of(entry.path())) folders.push_back(entry.path());
  }
  std::sort(folders.begin(), folders.end(), [](const std::string& left, const std::string& right) {
    return std::tuple(step_of(left), left.size(), left) < std::tuple(step_of(right), right.size(), right);
  });
  return folders;
}

bool is_unfinished(const std::string& folder) {
  std::error_code gone;
  return fs::exists(folder + kUnfinished, gone) || fs::is_empty(folder, gone) || gone;
}

std::optional<EvaluationRecord> evaluation_of(const std::string& folder) {
  std::error_code ignored;
  if (!fs::exists(folder + kEvaluation, ignored)) return std::nullopt;
  try {
    return read_evaluation(read_file(folder + kEvaluation, kMiB));
  } catch (const Error& error) {
    log::warning("ignoring {}{}: {}", folder, kEvaluation, error.what());
    return std::nullopt;
  }
}

void check(const std::error_code& error, const char* action, const std::string& path) {
  if (error) throw Error("cannot {} {}: {}", action, path, error.message());
}

}  // namespace

// The mark goes last, so that a crash never leaves what looks like a damaged checkpoint.
void discard(const std::string& folder) {
  std::error_code error;
  create_empty_file(folder + kUnfinished);
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path() != folder + kUnfinished) fs::remove_all(entry.path(), error);
    check(error, "remove", entry.path());
  }
  fs::remove_all(folder, error);
  check(error, "remove", folder);
}

std::vector<ShelvedCheckpoint> find_checkpoints(const std::string& run_folder) {
  std::vector<ShelvedCheckpoint> found;
  for (const std::string& folder : step_folders(run_folder + "/checkpoints")) {
    if (!is_unfinished(folder)) found.push_back({folder, step_of(folder).value(), evaluation_of(folder)});
  }
  return found;
}

const ShelvedCheckpoint* best_of(const std::vector<ShelvedCheckpoint>& checkpoints, const Ranking& ranking) {
  const ShelvedCheckpoint* best = nullptr;
  for (const ShelvedCheckpoint& each : checkpoints) {
    if (each.evaluation && ranking.beats(*each.evaluation, best ? best->evaluation : std::nullopt)) best = &each;
  }
  return best;
}

CheckpointShelf::CheckpointShelf(const std::string& run_folder, const CheckpointConfig& config, Ranking ranking)
    : parent_(run_folder + "/checkpoints"),
      config_(config),
      ranking_(std::move(ranking)),
      settled_(find_checkpoints(run_folder)) {
  for (const std::string& folder : step_folders(parent_)) {
    if (is_unfinished(folder)) discard(folder);
  }
}

std::string CheckpointShelf::begin(uint64_t step) {
  std::string folder = unused_name(fmt::format("{}/{}{:010}", parent_, kPrefix, step));
  std::error_code error;
  fs::create_directories(folder, error);
  check(error, "create", folder);
  create_empty_file(folder + kUnfinished);
  return folder;
}

void CheckpointShelf::commit(const std::string& folder, const Manifest& manifest) {
  commit_checkpoint(folder, manifest);
  remove_file(folder + kUnfinished);
  sync_folder(parent_);
}

void CheckpointShelf::settle(const std::string& folder, bool regular,
                             const std::optional<EvaluationRecord>& evaluation) {
  ShelvedCheckpoint added{folder, step_of(folder).value(), evaluation};
  const auto place =
      std::find_if(settled_.begin(), settled_.end(), [&](const auto& each) { return each.step >= added.step; });
  const bool replaces = place != settled_.end() && place->step == added.step;
  if (replaces && !evaluation) added.evaluation = place->evaluation;
  if (added.evaluation) write_file_atomically(folder + kEvaluation, to_json(*added.evaluation) + "\n");
  if (replaces) {
    regular = regular || std::erase(contenders_, place->folder) == 0;
    discard(std::exchange(*place, added).folder);
  } else {
    settled_.insert(place, added);
  }
  if (!regular) contenders_.push_back(folder);
  prune();
}

void CheckpointShelf::prune() {
  const ShelvedCheckpoint* best = config_.keep_best ? best_of(settled_, ranking_) : nullptr;
  std::vector<ShelvedCheckpoint> kept;
  uint32_t newer = 0;
  for (auto each = settled_.rbegin(); each != settled_.rend(); ++each) {
    const bool regular = std::find(contenders_.begin(), contenders_.end(), each->folder) == contenders_.end();
    if ((regular && newer++ < config_.keep) || &*each == best) {
      kept.insert(kept.begin(), *each);
    } else {
      discard(each->folder);
      std::erase(contenders_, each->folder);
    }
  }
  settled_ = std::move(kept);
}

std::string set_aside(const ShelvedCheckpoint& checkpoint) {
  const fs::path folder = checkpoint.folder;
  std::string place = unused_name(folder.parent_path() / ("damaged-" + folder.filename().string()));
  std::error_code error;
  fs::rename(folder, place, error);
  check(error, "rename", checkpoint.folder);
  return place;
}

}  // namespace cistern::ps
