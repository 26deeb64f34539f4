#include "ps/coordinator/folder_recorder.h"

#include <filesystem>

#include "common/base/files.h"
#include "common/base/log.h"

namespace cistern::ps {

std::optional<Memo> find_memo(const std::string& run_folder) {
  const std::string path = run_folder + kMemoFile;
  if (!std::filesystem::exists(path)) return std::nullopt;
  try {
    return read_memo(read_file(path, kGiB));
  } catch (const Error& error) {
    throw Error("cannot take over the job from {}: {}; delete that file to resume from the last checkpoint", path,
                error.what());
  }
}

FolderRecorder::FolderRecorder(std::string folder, const Charter& charter)
    : folder_(std::move(folder)),
      metrics_path_(folder_ + "/metrics.jsonl"),
      config_(charter.checkpoint),
      ranking_(charter.ranking) {
  open();
}

void FolderRecorder::clean_up() {
  try {
    remove_unfinished(folder_);
  } catch (const Error& error) {
    log::info("leaving an unfinished checkpoint for the next run to remove: {}", error.what());
  }
}

void FolderRecorder::record(const EvaluationRecord& record) {
  append(to_json(record));
  news_ |= record.result == EvaluationRecord::Result::kDone;
}

uint64_t FolderRecorder::last_recorded_step() { return last_step_in(read_file(metrics_path_, 4 * kGiB)); }

void FolderRecorder::keep_memo(const Memo& memo) { write_file_atomically(folder_ + kMemoFile, to_bytes(memo)); }

void FolderRecorder::forget_memo() { remove_file(folder_ + kMemoFile); }

void FolderRecorder::set_damaged_aside() {
  const SortedCheckpoints sorted = sort_out_checkpoints(folder_);
  if (sorted.whole.empty() && !sorted.damaged.empty()) throw Error("no checkpoint of {} is whole", folder_);
  for (const ShelvedCheckpoint& checkpoint : sorted.damaged)
    log::warning("moved a damaged checkpoint to {}", set_aside(checkpoint));
}

// Only manifests are read here, so that heartbeats do not wait; the servers check every file as they load it.
std::optional<Recorder::Restart> FolderRecorder::go_back() {
  std::vector<ShelvedCheckpoint> checkpoints = find_checkpoints(folder_);
  for (; !checkpoints.empty() && !checkpoints.back().problem.empty(); checkpoints.pop_back()) {
    log::warning("{}; moved that checkpoint to {}", checkpoints.back().problem, set_aside(checkpoints.back()));
  }
  std::optional<Restart> restart;
  if (!checkpoints.empty()) {
    const Manifest manifest = read_manifest(checkpoints.back().folder);
    const ShelvedCheckpoint* best = best_of(checkpoints, ranking_);
    restart = {checkpoints.back().folder, manifest.tables, manifest.progress, best ? best->evaluation : std::nullopt,
               trend_of(manifest)};
  }
  void_records_after(restart ? checkpoints.back().step : 0);
  return restart;
}

void FolderRecorder::void_records_after(uint64_t step) {
  write_file_atomically(metrics_path_, records_through(read_file(metrics_path_, 4 * kGiB), step));
  open();
}

void FolderRecorder::open() {
  metrics_ = std::ofstream(metrics_path_, std::ios::app);
  events_.emplace(folder_);
  shelf_.emplace(folder_, config_, ranking_);
}

void FolderRecorder::append(const std::string& line) {
  if (!(metrics_ << line << '\n' << std::flush)) throw Error("cannot write {}: {}", metrics_path_, last_system_error());
  events_->add(line);
}

}  // namespace cistern::ps
