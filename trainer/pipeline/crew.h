#pragma once

#include <functional>
#include <vector>

namespace cistern::trainer {

/// Runs each task on a thread of its own and waits for all. The first to throw has `interrupt` called, which must make
/// the others end; its exception is then thrown here.
void run_together(const std::vector<std::function<void()>>& tasks, const std::function<void()>& interrupt);

}  // namespace cistern::trainer
