#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/nn/model.h"
#include "ps/client/control.h"

namespace cistern::eval {

/// Scores the splits that the coordinator assigns. One thread calls it, but for `follow` and `interrupt`.
class Scorer {
 public:
  virtual ~Scorer() = default;

  /// The result of the directive's assignment; one with no assignment if its snapshot has been released.
  virtual ps::EvaluatorReport score(const ps::Directive& directive) = 0;

  /// Takes each directive as it comes, so that `score` never waits for a server that is gone. Safe from any thread.
  virtual void follow(const ps::Directive& directive) = 0;

  /// There is nothing to score for now: lets go of the weights and the device.
  virtual void rest() = 0;

  /// Makes the running `score`, and every later one, throw soon. Safe from any thread.
  virtual void interrupt() = 0;
};

/// Scores in this process.
std::unique_ptr<Scorer> make_local_scorer(const nn::Device& device);

/// Scores in a child process that exits at each `rest`, so that nothing is left on its GPU, not even a context.
/// This program must call `serve_parent` when it is run with `arguments`.
std::unique_ptr<Scorer> make_child_scorer(std::vector<std::string> arguments);

/// Scores what the parent process sends, until it sends no more.
void serve_parent(const nn::Device& device);

}  // namespace cistern::eval
