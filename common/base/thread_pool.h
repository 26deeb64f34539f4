#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace cistern {

/// A fixed team for fork-join work. The caller is worker 0, so a pool of one starts no thread. Idle workers sleep.
/// One thread at a time may call it. The first exception that a worker throws is rethrown once all have finished.
class ThreadPool {
 public:
  explicit ThreadPool(size_t workers);
  ~ThreadPool();

  size_t size() const;

  /// Runs `work(worker)` once on every worker; a worker number is always the same thread.
  void on_each_worker(const std::function<void(size_t worker)>& work);

  /// Runs `work(task, worker)` for every task below `tasks`, each on whichever worker is free.
  void for_each(size_t tasks, const std::function<void(size_t task, size_t worker)>& work);

 private:
  struct Team;
  std::unique_ptr<Team> team_;
};

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
size_t available_cores();

}  // namespace cistern
