#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace cistern::ps {

/// Carries the results of background work to the store's own thread.
class Mailbox {
 public:
  /// `wake`, if set, is called after each `post`.
  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void post(std::function<void()> letter);
  /// Runs the letters that have come.
  void deliver();
  /// Waits for a letter. Throws Error if none comes for an hour.
  void wait();

 private:
  const std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> letters_;
};

/// Threads that start tasks in order. They are made when first needed. The callers bound the queue.
class TaskQueue {
 public:
  /// Gets the message of what the task threw, or "".
  using Done = std::function<void(const std::string& error)>;

  TaskQueue(Mailbox& mailbox, size_t threads) : mailbox_(mailbox), max_threads_(threads) {}
  /// Waits for the tasks that have started, and drops the others.
  ~TaskQueue();

  /// `done` goes through the mailbox.
  void post(std::function<void()> task, Done done);

 private:
  void serve();

  Mailbox& mailbox_;
  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::pair<std::function<void()>, Done>> tasks_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace cistern::ps
