#include "ps/coordinator/evaluation.h"

#include <numeric>

#include "common/base/error.h"

namespace cistern::ps {

using Result = EvaluationRecord::Result;

Evaluation::Evaluation(const Charter& charter, uint64_t snapshot, uint64_t step, Time now)
    : charter_(charter),
      snapshot_(snapshot),
      started_(now),
      scoreboard_(charter.make_scoreboard()),
      record_{.step = step},
      queue_(charter.eval_splits.size()),
      attempts_(charter.eval_splits.size()),
      assigned_(mix64(snapshot) >> 1),  // So that no two evaluations share an assignment's number.
      last_attended_(now) {
  std::iota(queue_.begin(), queue_.end(), 0);
}

EvaluatorOrders Evaluation::direct(uint64_t evaluator, const EvaluatorReport& report, Time now) {
  last_attended_ = now;
  auto held = assignments_.find(evaluator);
  if (held != assignments_.end() && held->second.number == report.assignment) {
    merge(evaluator, held->second.split, report);
    assignments_.erase(held);
    held = assignments_.end();
  }
  if (held == assignments_.end()) {
    if (queue_.empty()) return {};
    held = assignments_.emplace(evaluator, Assignment{++assigned_, queue_.front(), now}).first;
    queue_.pop_front();
  }
  return {held->second.number, snapshot_, charter_.eval_splits[held->second.split]};
}

bool Evaluation::is_overdue(uint64_t evaluator, Time now) const {
  const auto held = assignments_.find(evaluator);
  return held != assignments_.end() && now - held->second.given > kSplitDeadline;
}

void Evaluation::forget(uint64_t evaluator) {
  const auto held = assignments_.extract(evaluator);
  if (!held) return;
  const size_t split = held.mapped().split;
  queue_.push_front(split);
  if (++attempts_[split] >= kMaxAttemptsPerSplit) {
    abandon(Result::kFailed, fmt::format("{} evaluators in a row were lost on split {}", attempts_[split], split));
  }
}

void Evaluation::abandon(Result result, const std::string& reason) {
  if (record_.result != Result::kDone) return;
  record_.result = result;
  record_.reason = reason;
}

std::optional<EvaluationRecord> Evaluation::outcome(Time now) {
  if (now - last_attended_ > kEmptyPoolDeadline) {
    abandon(Result::kFailed, fmt::format("there has been no evaluator for {}", format_duration(kEmptyPoolDeadline)));
  }
  if (record_.result != Result::kDone) return record_;
  if (!queue_.empty() || !assignments_.empty()) return std::nullopt;
  record_.samples = scoreboard_->samples();
  record_.metrics = scoreboard_->results();
  record_.unseen_key_share = static_cast<double>(unseen_keys_) / static_cast<double>(std::max<uint64_t>(keys_, 1));
  record_.evaluators = contributors_.size();
  record_.seconds = to_seconds(now - started_);
  return record_;
}

void Evaluation::merge(uint64_t evaluator, size_t split, const EvaluatorReport& report) {
  const uint64_t before = scoreboard_->samples();
  try {
    scoreboard_->merge(report.state);
  } catch (const Error& error) {
    return abandon(Result::kFailed, fmt::format("an evaluator sent a result that cannot be read: {}", error.what()));
  }
  const uint64_t scored = scoreboard_->samples() - before;
  if (scored != charter_.eval_splits[split].rows) {
    abandon(Result::kFailed, fmt::format("split {} gave {} examples, not {}; has the evaluation data changed?", split,
                                         scored, charter_.eval_splits[split].rows));
  }
  contributors_.insert(evaluator);
  keys_ += report.keys;
  unseen_keys_ += report.unseen_keys;
}

}  // namespace cistern::ps
