#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace cistern::cli {

/// SIGINT, SIGTERM, SIGQUIT and, unless it is ignored as under nohup, SIGHUP.
std::vector<int> stop_signals();

/// Has each of those end the process at once with status 128 + N, and has a closed pipe fail its write.
void exit_on_stop_signals();

/// While it lives, `signals` queue up here instead of taking effect. All of a process share one queue,
/// so only the newest may be read.
class SignalQueue {
 public:
  explicit SignalQueue(const std::vector<int>& signals);
  ~SignalQueue();

  /// Readable when a signal waits.
  int descriptor() const;
  /// Waits for the next signal, or for `interrupt`, which gives 0.
  int take();
  void interrupt();

 private:
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

/// As the `extra` of a StopWatcher that the main thread makes, it comes when the parent has ended, which then no longer
/// kills this process. No other signal would wake a process that is suspended.
inline constexpr int kOrphanSignal = SIGCONT;

/// Calls `stop` on a thread of its own at the first stop signal or `extra` one. A second ends the process at once.
class StopWatcher {
 public:
  explicit StopWatcher(std::function<void(int signal)> stop, std::optional<int> extra = std::nullopt);
  ~StopWatcher();

  /// 128 + N once signal N has come, and 0 before.
  int exit_status() const { return status_; }

 private:
  SignalQueue queue_;
  std::atomic<int> status_ = 0;
  std::thread thread_;
};

}  // namespace cistern::cli
