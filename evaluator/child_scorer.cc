#include "evaluator/child_scorer.h"

namespace cistern::eval {

// No snapshot outlives a shard map, so the child's work is void.
void ChildScorer::follow(const ps::Directive& directive) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(epoch_, directive.view->epoch) != directive.view->epoch && child_)
    child_->process().signal(SIGKILL);
}

void ChildScorer::rest() {
  if (child_) child_->finish();
  const std::lock_guard lock(mutex_);
  child_.reset();
}

void ChildScorer::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  if (child_) child_->process().signal(SIGKILL);
}

Conversation* ChildScorer::start(const ps::Directive& directive) {
  if (std::exchange(child_snapshot_, directive.evaluator.snapshot) != directive.evaluator.snapshot) rest();
  const std::lock_guard lock(mutex_);
  if (interrupted_) throw Error("the evaluator is stopping");
  if (directive.view->epoch != epoch_) return nullptr;
  if (!child_ || child_epoch_ != epoch_) child_.emplace(command_);
  child_epoch_ = epoch_;
  return &*child_;
}

std::optional<Exit> ChildScorer::bury() {
  const std::lock_guard lock(mutex_);
  // A process that is exiting keeps its own status.
  child_->process().signal(SIGKILL);
  const Exit exit = child_->process().wait();
  child_.reset();
  return interrupted_ || child_epoch_ != epoch_ ? std::nullopt : std::optional(exit);
}

}  // namespace cistern::eval
