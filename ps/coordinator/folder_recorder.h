#pragma once

#include <fstream>
#include <optional>
#include <string>

#include "ps/coordinator/charter.h"
#include "ps/coordinator/checkpoint_shelf.h"
#include "ps/coordinator/curves.h"
#include "ps/coordinator/recorder.h"

namespace cistern::ps {

/// In a run folder, for as long as its job has not ended.
inline constexpr const char* kMemoFile = "/coordinator.state";

/// Throws Error, naming the file, if it is damaged.
std::optional<Memo> find_memo(const std::string& run_folder);

/// A Recorder on a run folder.
class FolderRecorder : public Recorder {
 public:
  FolderRecorder(std::string folder, const Charter& charter);

  /// Whether an evaluation has been recorded since the last call.
  bool take_news() { return std::exchange(news_, false); }
  /// Removes, as far as it can, the checkpoints that were abandoned. For the end of the job.
  void clean_up();

  void record(const TrainingRecord& record) override { append(to_json(record)); }
  void record(const EvaluationRecord& record) override;
  uint64_t last_recorded_step() override;
  void keep_memo(const Memo& memo) override;
  void forget_memo() override;
  void set_damaged_aside() override;
  std::optional<Restart> go_back() override;
  std::string begin_checkpoint(uint64_t step) override { return shelf_->begin(step); }
  void commit_checkpoint(const std::string& folder, const Manifest& manifest) override {
    shelf_->commit(folder, manifest);
  }
  void settle_checkpoint(const std::string& folder, bool regular,
                         const std::optional<EvaluationRecord>& evaluation) override {
    shelf_->settle(folder, regular, evaluation);
  }

 protected:
  /// The part of `go_back` that changes what was recorded.
  virtual void void_records_after(uint64_t step);

 private:
  void open();
  void append(const std::string& line);

  const std::string folder_;
  const std::string metrics_path_;
  const CheckpointConfig config_;
  const Ranking ranking_;
  std::ofstream metrics_;
  std::optional<EventMirror> events_;
  std::optional<CheckpointShelf> shelf_;
  bool news_ = false;
};

}  // namespace cistern::ps
