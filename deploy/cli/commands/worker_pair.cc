#include "deploy/cli/commands/worker_pair.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "deploy/cli/commands/role.h"
#include "deploy/cli/signals.h"

namespace cistern::cli {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr Duration kRestartPause = 1s;
constexpr Duration kLeavePatience = 15s;  // For one worker, after the other has failed.
constexpr int kPollMs = 100;
constexpr size_t kThreadsPerEvaluatorThread = 4;

/// `options` each take a value.
Words without(const Words& words, const Words& options) {
  Words kept;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string name = words[i].substr(0, words[i].find('='));
    if (std::ranges::count(options, name) > 0) {
      if (name == words[i]) ++i;
    } else if (name != "--with-evaluator") {
      kept.push_back(words[i]);
    }
  }
  return kept;
}

Words evaluator_words(const Arguments& arguments) {
  Words words = without(arguments.words, {"--http", "--evaluator-http", "--threads", "--trainers-there",
                                          "--evaluators-there", "--pad-steps"});
  words.front() = "evaluator";
  const size_t threads = std::max<size_t>(threads_of(arguments) / kThreadsPerEvaluatorThread, 1);
  words.insert(words.end(), {"--threads", std::to_string(threads)});
  if (!arguments.evaluator_http.empty()) words.insert(words.end(), {"--http", arguments.evaluator_http});
  return words;
}

class WorkerPair {
 public:
  explicit WorkerPair(const Arguments& arguments)
      : restarts_(arguments.supervised),
        workers_{{{without(arguments.words, {"--evaluator-http"})}, {evaluator_words(arguments)}}} {}

  int run() {
    const auto is_alive = [](const Worker& worker) { return worker.process || worker.start_at != Time::max(); };
    while (std::ranges::any_of(workers_, is_alive)) {
      pollfd watched{signals_.descriptor(), POLLIN};
      if (::poll(&watched, 1, kPollMs) > 0) {
        const int signal = signals_.take();
        stop(signal, 128 + signal);
      }
      for (Worker& worker : workers_) tend(worker);
    }
    return status_;
  }

 private:
  struct Worker {
    Words words;
    std::optional<Process> process;
    Time start_at = Time::min();
  };

  void tend(Worker& worker) {
    const Time now = Clock::now();
    if (now >= worker.start_at) {
      worker.process.emplace(worker.words, std::map<int, int>());
      worker.start_at = Time::max();
    }
    if (!worker.process) return;
    if (now >= kill_at_) worker.process->signal(SIGKILL);
    const std::optional<Exit> exit = worker.process->poll();
    if (!exit) return;
    worker.process.reset();
    if (status_ != 0) return;
    if (exit->status == 0) {
      // No scheduler sees this end, and the next job needs both.
      if (restarts_) worker.start_at = now + kRestartPause;
      return;
    }
    const bool on_request = !exit->by_signal && exit->status > 128;
    if (!on_request) log::warning("the {} {}, so both leave", worker.words.front(), exit->describe());
    stop(SIGTERM, exit->status);
    kill_at_ = now + kLeavePatience;
  }

  void stop(int signal, int status) {
    if (status_ == 0) status_ = status;
    for (Worker& worker : workers_) {
      worker.start_at = Time::max();
      if (worker.process) worker.process->signal(signal);
    }
  }

  const bool restarts_;
  SignalQueue signals_{stop_signals()};
  std::array<Worker, 2> workers_;
  int status_ = 0;
  Time kill_at_ = Time::max();
};

}  // namespace

int train_with_evaluator(const Arguments& arguments) {
  log::set_name(fmt::format("trainer[{}]", ::getpid()));
  log::stop_waiting_for_reader();
  return WorkerPair(arguments).run();
}

}  // namespace cistern::cli
