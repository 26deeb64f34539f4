#include "deploy/cli/launcher.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <list>

#include "common/net/address.h"
#include "common/net/envelope.h"
#include "common/net/exchange.h"
#include "common/net/loop.h"
#include "deploy/cli/console.h"
#include "deploy/cli/line_reader.h"
#include "deploy/cli/run_folder.h"
#include "deploy/cli/signals.h"
#include "deploy/cli/status_text.h"

namespace cistern::cli {
namespace {

using namespace std::chrono_literals;

constexpr int kLockDescriptor = 4;
constexpr int kMaxRestartsInARow = 3;
constexpr Duration kHealthyLife = 10min;  // A process that lived so long has its restarts counted anew.
constexpr Duration kFirstRestartDelay = 250ms;
constexpr Duration kExitPatience = 2s;
constexpr int kPollMs = 50;
constexpr std::string_view kErrorMark = "error: ";

/// A role's process, through its restarts.
struct Child {
  Child(Placement placement, Console& console)
      : placement(std::move(placement)), output([this, &console](std::string_view line) {
          // The last words of a process reach the user as part of what the launcher says about its end.
          if (!line.starts_with(kErrorMark)) return console.relay(line);
          last_words = line.substr(kErrorMark.size());
          console.note(fmt::format("{} {}", this->placement.role, line));
        }) {}

  std::string describe(const Exit& exit) {
    output.drain();
    return fmt::format("the {} with pid {} {}{}", placement.role, process->pid(), exit.describe(),
                       last_words.empty() ? "" : ": " + std::exchange(last_words, {}));
  }

  const Placement placement;
  LineReader output;
  std::string last_words;
  std::optional<Process> process;
  Time started;
  int restarts = 0;
  Time restart_at = Time::max();
  std::string restart_cause;
};

std::vector<int> watched_signals() {
  std::vector<int> signals = stop_signals();
  signals.insert(signals.end(), {SIGCHLD, SIGTSTP});
  return signals;
}

class Launcher {
 public:
  Launcher(const Launch& launch, const LauncherOptions& options)
      : folder_(launch.run_folder),
        options_(options),
        deadline_(options.timeout ? Clock::now() + *options.timeout : Time::max()),
        console_(folder_ + "/train.log", options.shows_progress) {
    std::filesystem::create_directories(folder_ + kWorkFolder);
    start_coordinator(launch);
    for (const Placement& placement : options.roles) children_.emplace_back(placement, console_);
    loop_.start(exchange_);
  }

  ~Launcher() {
    loop_.join();
    children_.clear();
    coordinator_.process.reset();
    std::error_code ignored;
    std::filesystem::remove_all(folder_ + kWorkFolder, ignored);
    std::filesystem::remove(folder_ + kAddressFile, ignored);
  }

  LaunchOutcome run() {
    while (!coordinator_.process->poll()) {
      wait_for_events();
      for (Child& child : children_) supervise(child);
      if (Clock::now() >= deadline_) abort("it ran past its --timeout");
    }
    const auto runs = [](Child& child) { return child.process && !child.process->poll(); };
    const bool members_were_told = !coordinator_.process->wait().by_signal && !aborted_;
    const Time give_up = Clock::now() + (members_were_told ? kExitPatience : 0s);
    do {
      wait_for_events(std::any_of(children_.begin(), children_.end(), runs) ? kPollMs : 0);
    } while (Clock::now() < give_up && std::any_of(children_.begin(), children_.end(), runs));
    return conclude(coordinator_.process->wait());
  }

 private:
  void start_coordinator(const Launch& launch) {
    const Descriptor file(::memfd_create("launch", MFD_CLOEXEC));
    if (!file || !write_all(file.number(), serialize(launch)) || ::lseek(file.number(), 0, SEEK_SET) != 0) {
      throw Error("cannot hand the job to the coordinator: {}", last_system_error());
    }
    std::map<int, int> descriptors{{STDOUT_FILENO, reports_.writer()},
                                   {STDERR_FILENO, coordinator_.output.writer()},
                                   {kLaunchDescriptor, file.number()}};
    if (options_.folder_lock >= 0) descriptors[kLockDescriptor] = options_.folder_lock;
    coordinator_.process.emplace(std::vector<std::string>{"coordinator", "--launched"}, descriptors, kOrphanSignal);
  }

  void read_report(std::string_view line) {
    if (!address_.empty()) return console_.show(std::string(line));
    address_ = line;
    for (Child& child : children_) start(child);
  }

  void start(Child& child) {
    const Placement& placement = child.placement;
    std::vector<std::string> arguments{placement.role, "--coordinator", address_, "--threads",
                                       std::to_string(placement.threads)};
    if (placement.devices.empty()) {
      arguments.insert(arguments.end(), {"--listen", "127.0.0.1:0", "--data-dir", folder_ + kWorkFolder});
    } else {
      arguments.insert(arguments.end(), {"--devices", placement.devices});
    }
    child.process.emplace(
        arguments, std::map<int, int>{{STDOUT_FILENO, child.output.writer()}, {STDERR_FILENO, child.output.writer()}});
    child.started = Clock::now();
    child.restart_at = Time::max();
  }

  void wait_for_events(int milliseconds = kPollMs) {
    std::vector<LineReader*> readers{&reports_, &coordinator_.output};
    for (Child& child : children_) readers.push_back(&child.output);
    std::vector<pollfd> watched;
    watched.reserve(readers.size() + 1);
    for (const LineReader* reader : readers) watched.push_back({reader->reader(), POLLIN});
    watched.push_back({signals_.descriptor(), POLLIN});
    ::poll(watched.data(), watched.size(), milliseconds);
    for (size_t i = 0; i < readers.size(); ++i) {
      if (watched[i].revents != 0) readers[i]->drain();
    }
    if (watched.back().revents != 0) handle(signals_.take());
  }

  void handle(int signal) {
    if (signal == SIGCHLD || signal == 0) return;
    if (signal == SIGTSTP) return suspend();
    const bool again = stop_signal_ != 0;
    if (!again) stop_signal_ = signal;
    // `timeout` and the like send one request to both this process and its group.
    if (again && Clock::now() - stopped_at_ < 100ms) return;
    if (again || signal == SIGQUIT || address_.empty())
      return abort(fmt::format("signal {} ({})", signal, ::strsignal(signal)));
    stopped_at_ = Clock::now();
    if (options_.folder_lock >= 0) console_.warn("stopping after a checkpoint; a second signal stops at once");
    coordinator_.process->signal(signal);
  }

  // A terminal's Ctrl-Z reaches only this process.
  void suspend() {
    signal_all(SIGSTOP);
    ::raise(SIGSTOP);
    signal_all(SIGCONT);
  }

  void signal_all(int signal) const {
    coordinator_.process->signal(signal);
    for (const Child& child : children_) {
      if (child.process) child.process->signal(signal);
    }
  }

  void abort(const std::string& reason) {
    if (!aborted_) aborted_ = reason;
    coordinator_.process->signal(SIGKILL);
  }

  void supervise(Child& child) {
    const Time now = Clock::now();
    if (now >= child.restart_at && stop_signal_ == 0 && !StatusText(last_status()).is_over()) {
      console_.warn(child.restart_cause + "; starting another");
      start(child);
    }
    const auto exit = child.process ? child.process->poll() : std::nullopt;
    if (!exit) return;
    const int pid = child.process->pid();
    const std::string cause = child.describe(*exit);
    child.process.reset();
    const bool on_request = !exit->by_signal && (exit->status == 0 || exit->status > 128);
    if (now - child.started > kHealthyLife) child.restarts = 0;

    if (child.placement.role == "server" && exit->status != 0) {
      report_exit(pid, cause + "; go on from the last checkpoint with --resume", true);
    } else if (on_request) {
      report_exit(pid, cause, false);
    } else if (child.restarts == kMaxRestartsInARow) {
      report_exit(pid, fmt::format("after {} restarts, {}", child.restarts, cause), true);
    } else {
      report_exit(pid, cause, false);
      child.restart_at = now + kFirstRestartDelay * (1 << child.restarts++);
      child.restart_cause = cause;
    }
  }

  void report_exit(int pid, const std::string& cause, bool fatal) {
    net::Draft draft(++calls_);
    auto exited = draft->initExited();
    exited.setHost(net::host_name());
    exited.setPid(pid);
    exited.setCause(cause);
    exited.setFatal(fatal);
    loop_.post([this, call = net::Call{calls_, {{address_, draft.finish()}}}](Time now) {
      exchange_.start(
          call, [](const net::Outcome&) {}, now);
    });
  }

  std::string last_status() const { return console_.status().empty() ? "{}" : console_.status(); }

  LaunchOutcome conclude(const Exit& exit) {
    const std::string path = folder_ + "/summary.json";
    const std::string cause = coordinator_.describe(exit);
    if (!exit.by_signal && std::filesystem::exists(path)) {
      return {exit.status > 128 && stop_signal_ != 0 ? 128 + stop_signal_ : exit.status, read_file(path, 64 * kMiB)};
    }
    const StatusText status(last_status());
    const std::string reason =
        aborted_.value_or(status.is_over() && !status.detail().empty() ? status.detail() : cause);
    LaunchOutcome outcome{stop_signal_ != 0 ? 128 + stop_signal_ : (exit.status == 2 ? 2 : 1),
                          status.as_summary(stop_signal_ != 0 ? "stopped" : "failed", reason)};
    try {
      write_file_atomically(path, outcome.summary);
    } catch (const Error& error) {
      console_.warn(error.what());
    }
    return outcome;
  }

  const std::string folder_;
  const LauncherOptions options_;
  const Time deadline_;
  SignalQueue signals_{watched_signals()};
  Console console_;
  LineReader reports_{[this](std::string_view line) { read_report(line); }};
  Child coordinator_{{"coordinator"}, console_};
  std::list<Child> children_;
  std::string address_;
  net::Loop loop_;
  net::Exchange exchange_{loop_};
  uint64_t calls_ = 0;
  int stop_signal_ = 0;
  Time stopped_at_;
  std::optional<std::string> aborted_;
};

}  // namespace

LaunchOutcome run_locally(const Launch& launch, const LauncherOptions& options) {
  return Launcher(launch, options).run();
}

}  // namespace cistern::cli
