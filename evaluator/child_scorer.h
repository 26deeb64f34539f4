#pragma once

#include <mutex>

#include "evaluator/conversation.h"
#include "evaluator/scorer.h"

namespace cistern::eval {

/// The base of scorers that work in a child process. The child exits at each `rest`, and so keeps nothing while idle.
/// It scores only one snapshot, even if the next follows at once.
class ChildScorer : public Scorer {
 public:
  void follow(const ps::Directive& directive) override;
  void rest() override;
  void interrupt() override;

 protected:
  explicit ChildScorer(Command command) : command_(std::move(command)) {}

  /// The child, which is started unless it runs. Null if the directive's shard map is no longer in force.
  Conversation* start(const ps::Directive& directive);
  /// Ends the child and says how it ended; nothing if it was killed because its work had become void.
  std::optional<Exit> bury();

 private:
  const Command command_;
  std::mutex mutex_;
  bool interrupted_ = false;
  uint64_t epoch_ = 0;
  uint64_t child_epoch_ = 0;
  uint64_t child_snapshot_ = 0;
  std::optional<Conversation> child_;
};

}  // namespace cistern::eval
