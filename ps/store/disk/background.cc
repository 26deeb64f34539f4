#include "ps/store/disk/background.h"

#include <chrono>

#include "common/base/error.h"

namespace cistern::ps {

void Mailbox::post(std::function<void()> letter) {
  {
    const std::lock_guard lock(mutex_);
    letters_.push_back(std::move(letter));
  }
  posted_.notify_one();
  if (wake_) wake_();
}

void Mailbox::deliver() {
  std::unique_lock lock(mutex_);
  for (size_t left = letters_.size(); left > 0; --left) {
    const std::function<void()> letter = std::move(letters_.front());
    letters_.pop_front();
    lock.unlock();
    letter();
    lock.lock();
  }
}

void Mailbox::wait() {
  std::unique_lock lock(mutex_);
  if (!posted_.wait_for(lock, std::chrono::hours(1), [&] { return !letters_.empty(); })) {
    throw Error("the server's disk has not answered for an hour; check the device that holds its data folder");
  }
}

TaskQueue::~TaskQueue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void TaskQueue::post(std::function<void()> task, Done done) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.emplace_back(std::move(task), std::move(done));
  }
  if (threads_.size() < max_threads_) threads_.emplace_back(&TaskQueue::serve, this);
  posted_.notify_one();
}

void TaskQueue::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
    if (closing_) return;
    auto [task, done] = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();

    std::string error;
    try {
      task();
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    task = nullptr;
    mailbox_.post([report = std::move(done), error] { report(error); });
  }
}

}  // namespace cistern::ps
