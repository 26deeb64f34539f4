#include "trainer/pipeline/crew.h"

#include <mutex>
#include <thread>

namespace cistern::trainer {

void run_together(const std::vector<std::function<void()>>& tasks, const std::function<void()>& interrupt) {
  std::once_flag failed;
  std::exception_ptr first;
  const auto guarded = [&](const std::function<void()>& task) {
    try {
      task();
    } catch (...) {
      std::call_once(failed, [&] {
        first = std::current_exception();
        interrupt();
      });
    }
  };
  std::vector<std::jthread> threads;
  guarded([&] {
    for (const auto& task : tasks) threads.emplace_back(guarded, std::cref(task));
  });
  threads.clear();
  if (first) std::rethrow_exception(first);
}

}  // namespace cistern::trainer
