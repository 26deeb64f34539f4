#include "trainer/pipeline/window.h"

#include <algorithm>
#include <utility>

namespace cistern::trainer {

bool Window::enter(uint32_t others, std::shared_ptr<const ps::Route> pull) {
  std::unique_lock lock(mutex_);
  const bool offers = pull != nullptr;
  offered_ = std::move(pull);
  others_ = others;
  const auto is_taken = [&] { return offers && offered_ == nullptr; };
  changed_.wait(lock, [&] { return closed_ || is_taken() || in_flight_ <= others; });
  if (is_taken()) return true;
  offered_ = nullptr;
  ++in_flight_;
  return false;
}

bool Window::has_offer() {
  const std::lock_guard lock(mutex_);
  return offered_ != nullptr;
}

void Window::leave() {
  const std::lock_guard lock(mutex_);
  --in_flight_;
  changed_.notify_all();
}

std::shared_ptr<const ps::Route> Window::send() {
  const std::lock_guard lock(mutex_);
  unacknowledged_.emplace_back();
  if (offered_ == nullptr || in_flight_ - unacknowledged_.size() > others_) return nullptr;
  ++in_flight_;
  changed_.notify_all();
  return std::exchange(offered_, nullptr);
}

bool Window::acknowledged(const ps::Clocks& clocks) {
  const std::lock_guard lock(mutex_);
  const bool came_last = std::ranges::all_of(unacknowledged_.front(), [&](const ps::Clocks& earlier) {
    return std::ranges::equal(earlier, clocks, std::ranges::less());
  });
  unacknowledged_.pop_front();
  if (!clocks.empty()) {
    for (auto& later : unacknowledged_) later.push_back(clocks);
  }
  --in_flight_;
  changed_.notify_all();
  return came_last;
}

void Window::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace cistern::trainer
