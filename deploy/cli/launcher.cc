#include "deploy/cli/launcher.h"

#include <poll.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <list>

#include "common/base/thread_pool.h"
#include "common/net/address.h"
#include "common/net/envelope.h"
#include "common/net/exchange.h"
#include "common/net/loop.h"
#include "deploy/cli/access_choice.h"
#include "deploy/cli/child.h"
#include "deploy/cli/run_folder.h"
#include "deploy/cli/signals.h"
#include "deploy/cli/status_text.h"
#include "ps/coordinator/folder_recorder.h"
#include "ps/coordinator/page_data.h"

namespace cistern::cli {
namespace {

using namespace std::chrono_literals;

constexpr int kLockDescriptor = 4;
constexpr Duration kExitPatience = 2s;
constexpr const char* kAnyPort = "127.0.0.1:0";
constexpr Duration kLostPatience = 15s;  // For a process that the job has given up to exit by itself.
constexpr int kPollMs = 50;

std::vector<int> watched_signals() {
  std::vector<int> signals = stop_signals();
  signals.insert(signals.end(), {SIGCHLD, SIGTSTP});
  return signals;
}

class Launcher {
 public:
  Launcher(const Launch& launch, const LauncherOptions& options)
      : launch_(launch),
        folder_(launch.run_folder),
        headcount_{launch.trainers, launch.job.cluster.servers, launch.evaluators},
        options_(options),
        deadline_(options.timeout ? Clock::now() + *options.timeout : Time::max()),
        console_(folder_ + "/train.log", options.shows_progress) {
    std::filesystem::create_directories(folder_ + kWorkFolder);
    start_coordinator();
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
    while (supervise_coordinator()) {
      wait_for_events(milliseconds_until_due());
      children_.remove_if([this](Child& child) { return !supervise(child); });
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
  void start_coordinator() {
    const Descriptor file = memory_file(serialize(launch_));
    std::map<int, int> descriptors{{STDOUT_FILENO, reports_.writer()}, {kLaunchDescriptor, file.number()}};
    if (options_.folder_lock >= 0) descriptors[kLockDescriptor] = options_.folder_lock;
    std::vector<std::string> arguments{"coordinator", "--launched", "--listen", address_.empty() ? kAnyPort : address_};
    if (!options_.http.empty()) arguments.push_back("--http=" + options_.http);
    if (!options_.trace.empty()) arguments.push_back("--trace=" + options_.trace);
    coordinator_.start(arguments, descriptors);
  }

  void read_report(std::string_view line) {
    if (!line.starts_with('{')) {
      if (std::exchange(address_, line).empty()) add_children({});
      return;
    }
    // A coordinator that is killed may leave half a line.
    if (!StatusText::is_status(line)) return;
    console_.show(std::string(line));
    const StatusText status(console_.status());
    const std::vector<int> lost = status.pids({"lost"});
    const std::vector<int> present = status.pids({"starting", "idle", "working", "serving", "standby"});
    for (Child& child : children_) {
      if (!child.process) continue;
      // A new process may have the pid of one that was lost long ago.
      const int pid = child.process->pid();
      const bool given_up = std::ranges::count(lost, pid) > 0 && std::ranges::count(present, pid) == 0;
      child.kill_at = given_up ? std::min(child.kill_at, Clock::now() + kLostPatience) : Time::max();
    }
    const auto request = status.scale_request();
    if (!request || std::exchange(scale_request_, request->number) == request->number) return;
    headcount_ = {request->trainers.value_or(headcount_.trainers), request->servers.value_or(headcount_.servers),
                  request->evaluators.value_or(headcount_.evaluators)};
    add_children(status.pids({"leaving", "left"}));
  }

  /// Starts those that `headcount_` asks for beyond the children that stay.
  void add_children(const std::vector<int>& leaving) {
    ClusterConfig cluster = launch_.job.cluster;
    cluster.servers = headcount_.servers;
    std::vector<Placement> vacant =
        place_roles(cluster, headcount_.trainers, headcount_.evaluators, options_.gpus, available_cores());
    std::vector<const Child*> staying;
    for (const Child& child : children_) {
      if (!child.process || std::ranges::count(leaving, child.process->pid()) == 0) staying.push_back(&child);
    }
    // Each takes a place of its role, and first one on its own devices.
    for (const bool same_devices : {true, false}) {
      std::erase_if(staying, [&](const Child* child) {
        const auto place = std::ranges::find_if(vacant, [&](const Placement& each) {
          return each.role == child->placement.role && (!same_devices || each.devices == child->placement.devices);
        });
        const bool found = place != vacant.end();
        if (found) vacant.erase(place);
        return found;
      });
    }
    for (const Placement& placement : vacant) start(children_.emplace_back(placement, console_));
  }

  void start(Child& child) {
    const Placement& placement = child.placement;
    std::vector<std::string> arguments{placement.role, "--coordinator", address_, "--threads",
                                       std::to_string(placement.threads)};
    if (placement.devices.empty()) {
      child.folder.emplace(folder_ + kWorkFolder);
      arguments.insert(arguments.end(), {"--listen", kAnyPort, "--data-dir", child.folder->path()});
    } else {
      arguments.insert(arguments.end(), {"--devices", placement.devices});
    }
    if (placement.role == "trainer" && placement.trainers_there > 0) {
      arguments.insert(arguments.end(), {"--trainers-there", std::to_string(placement.trainers_there),
                                         "--evaluators-there", std::to_string(placement.evaluators_there)});
    }
    child.start(arguments, {{STDOUT_FILENO, child.output.writer()}});
  }

  /// All else that it attends to arrives as an event.
  int milliseconds_until_due() const {
    const Time now = Clock::now();
    Time due = std::min({now + 1s, deadline_, coordinator_.restart_at});
    for (const Child& child : children_) due = std::min({due, child.restart_at, child.kill_at});
    return std::max<int>(kPollMs, std::chrono::ceil<std::chrono::milliseconds>(std::max(due, now) - now).count());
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

  bool may_restart() const { return stop_signal_ == 0 && !aborted_ && !StatusText(last_status()).is_over(); }

  /// Returns false once it has ended for good.
  bool supervise_coordinator() {
    const auto exit = coordinator_.process->poll();
    if (!exit) return true;
    // Without its memo there is no job to take over: that has ended, or never began.
    if (!exit->by_signal || !may_restart() || !std::filesystem::exists(folder_ + ps::kMemoFile)) return false;
    if (coordinator_.restart_at == Time::max() && !coordinator_.plan_restart(coordinator_.describe(*exit)))
      return false;
    if (Clock::now() < coordinator_.restart_at) return true;
    console_.warn(coordinator_.restart_cause + "; starting another");
    start_coordinator();
    return true;
  }

  /// Returns false once it has ended for good.
  bool supervise(Child& child) {
    if (Clock::now() >= child.restart_at && may_restart()) {
      console_.warn(child.restart_cause + "; starting another");
      start(child);
    }
    if (child.process && Clock::now() >= child.kill_at) child.process->signal(SIGKILL);
    const auto exit = child.process ? child.process->poll() : std::nullopt;
    if (!exit) return true;
    const int pid = child.process->pid();
    const std::string cause = child.describe(*exit);
    child.process.reset();
    const bool on_request = !exit->by_signal && (exit->status == 0 || exit->status > 128);
    const bool restarts = !on_request && child.plan_restart(cause);
    const bool fatal = !on_request && !restarts;
    report_exit(pid, fatal ? fmt::format("after {} restarts, {}", Child::kMaxRestartsInARow, cause) : cause, fatal);
    return restarts;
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
      ps::write_report(folder_, {StatusText(outcome.summary).as_status()});
    } catch (const Error& error) {
      console_.warn(error.what());
    }
    return outcome;
  }

  const Launch& launch_;
  const std::string folder_;
  ps::Headcount headcount_;
  uint64_t scale_request_ = 0;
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
  choose_own_user();
  return Launcher(launch, options).run();
}

}  // namespace cistern::cli
