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

std::shared_ptr<const ps::Route> Window::send(uint64_t lease) {
  const std::lock_guard lock(mutex_);
  unacknowledged_.push_back(lease);
  const size_t applied_by_then = std::ranges::count(unacknowledged_, lease);
  if (offered_ == nullptr || in_flight_ - applied_by_then > others_) return nullptr;
  ++in_flight_;
  changed_.notify_all();
  return std::exchange(offered_, nullptr);
}

void Window::acknowledged() {
  const std::lock_guard lock(mutex_);
  unacknowledged_.pop_front();
  --in_flight_;
  changed_.notify_all();
}

void Window::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace cistern::trainer
