#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "ps/client/requests.h"

namespace cistern::trainer {

/// Keeps a step's rows from being read while too many earlier steps are yet to be applied. A step is in flight from
/// `enter` to `acknowledged` or `leave`.
///
/// A step that only waits for pushes to be applied need not wait for their acknowledgements too: the last of them can
/// carry its pull, since a server reads after it has applied. That saves a round trip. Pushes of different splits can
/// overtake each other, if rarely, so the servers' clocks have to confirm the order.
class Window {
 public:
  /// Waits until at most `others` are in flight, or, unless `pull` is null, until a push takes that along. Returns
  /// whether one did. For one thread.
  bool enter(uint32_t others, std::shared_ptr<const ps::Route> pull);
  /// Whether a step is waiting with a pull.
  bool has_offer();
  /// For a step that will not be pushed.
  void leave();

  /// Notes that a push is about to be sent. Returns the pull that it must carry, or null.
  std::shared_ptr<const ps::Route> send();
  /// For the oldest push, with no clocks if it expired. Returns whether every server answered it after the earlier
  /// ones.
  bool acknowledged(const ps::Clocks& clocks);

  /// Ends every wait, now and later.
  void close();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t in_flight_ = 0;
  /// For each push, the clocks of the earlier ones that have been acknowledged since it was sent.
  std::deque<std::vector<ps::Clocks>> unacknowledged_;
  std::shared_ptr<const ps::Route> offered_;
  uint32_t others_ = 0;  ///< Of the step whose pull is offered.
  bool closed_ = false;
};

}  // namespace cistern::trainer
