#include "evaluator/child_scorer.h"

#include <gtest/gtest.h>

namespace cistern::eval {
namespace {

class Idler : public ChildScorer {
 public:
  Idler() : ChildScorer({"/bin/sh", {"-c", "cat <&3"}}) {}

  ps::EvaluatorReport score(const ps::Directive& directive) override {
    pid_ = start(directive)->process().pid();
    return {};
  }

  int pid_for(uint64_t snapshot) {
    ps::Directive directive;
    directive.view = std::make_shared<ps::View>();
    directive.evaluator.snapshot = snapshot;
    score(directive);
    return pid_;
  }

 private:
  int pid_ = 0;
};

TEST(ChildScorer, GivesEachSnapshotAProcessOfItsOwnEvenWithoutARestBetween) {
  Idler scorer;
  const int first = scorer.pid_for(1);
  EXPECT_EQ(scorer.pid_for(1), first);
  EXPECT_NE(scorer.pid_for(2), first);
}

}  // namespace
}  // namespace cistern::eval
