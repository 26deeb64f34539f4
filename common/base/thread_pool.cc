#include "common/base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace cistern {

struct ThreadPool::Team {
  std::mutex mutex;
  std::condition_variable wake;
  std::condition_variable finished;
  const std::function<void(size_t)>* work = nullptr;  // Null once latecomers are no longer wanted.
  uint64_t generation = 0;
  size_t started = 0;
  size_t running = 0;
  bool closing = false;
  std::exception_ptr failure;
  std::vector<std::thread> threads;

  void attempt(const std::function<void(size_t)>& task, size_t worker) {
    try {
      task(worker);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  }

  void serve(size_t worker) {
    std::unique_lock lock(mutex);
    for (uint64_t seen = 0;;) {
      wake.wait(lock, [&] { return closing || (work != nullptr && generation != seen); });
      if (closing) return;
      seen = generation;
      ++started;
      ++running;
      const auto* task = work;
      lock.unlock();
      attempt(*task, worker);
      lock.lock();
      if (--running == 0) finished.notify_one();
    }
  }

  // Without `everyone`, a worker that has not woken when the caller is done is not waited for.
  void run(const std::function<void(size_t)>& task, bool everyone) {
    std::unique_lock lock(mutex);
    work = &task;
    started = 0;
    ++generation;
    lock.unlock();
    wake.notify_all();
    attempt(task, 0);
    lock.lock();
    finished.wait(lock, [&] { return running == 0 && (!everyone || started == threads.size()); });
    work = nullptr;
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
  }
};

ThreadPool::ThreadPool(size_t workers) : team_(std::make_unique<Team>()) {
  for (size_t worker = 1; worker < workers; ++worker) team_->threads.emplace_back(&Team::serve, team_.get(), worker);
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(team_->mutex);
    team_->closing = true;
  }
  team_->wake.notify_all();
  for (auto& thread : team_->threads) thread.join();
}

size_t ThreadPool::size() const { return team_->threads.size() + 1; }

void ThreadPool::on_each_worker(const std::function<void(size_t)>& work) {
  if (size() == 1) return work(0);
  team_->run(work, true);
}

void ThreadPool::for_each(size_t tasks, const std::function<void(size_t, size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto drain = [&](size_t worker) {
    for (size_t task = next++; task < tasks; task = next++) work(task, worker);
  };
  if (size() == 1 || tasks <= 1) return drain(0);
  team_->run(drain, false);
}

size_t available_cores() {
  cpu_set_t mask;
  size_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, static_cast<size_t>(std::ceil(quota / period)));
  }
  return std::max<size_t>(cores, 1);
}

}  // namespace cistern
