#include "deploy/cli/child.h"

#include <fmt/core.h>
#include <unistd.h>

#include "common/base/log.h"

namespace cistern::cli {
namespace {

constexpr Duration kHealthyLife = std::chrono::minutes(10);  // After so long, restarts are counted anew.
constexpr Duration kFirstRestartDelay = std::chrono::milliseconds(250);
constexpr std::string_view kErrorMark = "error: ";
// A traceback that comes with an error or a log line is shown once, as the reason for which the job ends.
constexpr std::string_view kTracebackMark = "  | ";

}  // namespace

Child::Child(Placement placement, Console& console)
    : placement(std::move(placement)), output([this, &console](std::string_view line) {
        if (line.starts_with(kTracebackMark)) return hushed_ ? console.note(std::string(line)) : console.relay(line);
        hushed_ = line.starts_with(kErrorMark) || log::level_of(line).has_value();
        // The last words of a process reach the user as part of what the launcher says about its end.
        if (!line.starts_with(kErrorMark)) return console.relay(line);
        last_words_ = line.substr(kErrorMark.size());
        console.note(fmt::format("{} {}", this->placement.role, line));
      }) {}

void Child::start(const std::vector<std::string>& arguments, std::map<int, int> descriptors) {
  descriptors[STDERR_FILENO] = output.writer();
  process.emplace(arguments, descriptors);
  last_words_.clear();
  started_ = Clock::now();
  restart_at = kill_at = Time::max();
}

std::string Child::describe(const Exit& exit) {
  output.drain();
  return fmt::format("the {} with pid {} {}{}", placement.role, process->pid(), exit.describe(),
                     last_words_.empty() ? "" : ": " + last_words_);
}

bool Child::plan_restart(const std::string& cause) {
  const Time now = Clock::now();
  if (now - started_ > kHealthyLife) restarts_ = 0;
  if (restarts_ == kMaxRestartsInARow) return false;
  restart_at = now + kFirstRestartDelay * (1 << restarts_++);
  restart_cause = cause;
  return true;
}

}  // namespace cistern::cli
