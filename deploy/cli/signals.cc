#include "deploy/cli/signals.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>

#include "common/base/process.h"

namespace cistern::cli {
namespace {

// A handler and a pipe, not a signal mask: libraries start threads before main, and those would not share the mask.
const Pipe& signal_pipe() {
  static const Pipe* const pipe = [] {
    const Pipe* made = new Pipe();
    ::fcntl(made->writer.number(), F_SETFL, O_NONBLOCK);
    return made;
  }();
  return *pipe;
}

void enqueue(int signal) {
  const int saved = errno;
  const auto byte = static_cast<unsigned char>(signal);
  std::ignore = ::write(signal_pipe().writer.number(), &byte, 1);
  errno = saved;
}

struct sigaction handle(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
  struct sigaction before {};
  ::sigaction(signal, &action, &before);
  return before;
}

std::vector<int> stop_signals_and(std::optional<int> extra) {
  std::vector<int> signals = stop_signals();
  if (extra) signals.push_back(*extra);
  return signals;
}

}  // namespace

std::vector<int> stop_signals() {
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) return {SIGINT, SIGTERM, SIGQUIT};
  return {SIGINT, SIGTERM, SIGQUIT, SIGHUP};
}

void exit_on_stop_signals() {
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
  handle(SIGCHLD, SIG_DFL);
  for (const int signal : stop_signals()) handle(signal, [](int number) { ::_exit(128 + number); });
}

SignalQueue::SignalQueue(const std::vector<int>& signals) {
  signal_pipe();
  for (const int signal : signals) replaced_.emplace_back(signal, handle(signal, enqueue));
}

SignalQueue::~SignalQueue() {
  for (const auto& [signal, action] : replaced_) ::sigaction(signal, &action, nullptr);
}

int SignalQueue::descriptor() const { return signal_pipe().reader.number(); }

int SignalQueue::take() {
  unsigned char byte = 0;
  std::ignore = ::read(descriptor(), &byte, 1);
  return byte;
}

void SignalQueue::interrupt() { enqueue(0); }

StopWatcher::StopWatcher(std::function<void(int)> stop, std::optional<int> extra) : queue_(stop_signals_and(extra)) {
  const pid_t parent = ::getppid();
  if (extra == kOrphanSignal) ::prctl(PR_SET_PDEATHSIG, kOrphanSignal);
  thread_ = std::thread([this, stop = std::move(stop), extra, parent] {
    // A scheduler signals every process and the launcher passes its signal on, so one request can arrive twice.
    constexpr auto kSameRequest = std::chrono::seconds(1);
    std::chrono::steady_clock::time_point first;
    while (const int signal = queue_.take()) {
      if (signal == kOrphanSignal && ::getppid() == parent) continue;
      const auto now = std::chrono::steady_clock::now();
      if (status_ == 0) {
        status_ = 128 + signal;
        first = now;
        stop(signal);
      } else if (signal == extra) {
        stop(signal);
      } else if (now - first > kSameRequest) {
        ::_exit(128 + signal);
      }
    }
  });
}

StopWatcher::~StopWatcher() {
  queue_.interrupt();
  thread_.join();
}

}  // namespace cistern::cli
