#pragma once

#include <optional>
#include <string>

#include "deploy/cli/console.h"
#include "deploy/cli/line_reader.h"
#include "deploy/cli/placement.h"

namespace cistern::cli {

/// A role's process, through its restarts.
class Child {
 public:
  static constexpr int kMaxRestartsInARow = 3;

  /// What it writes to standard error goes to `console`, which must outlive it.
  Child(Placement placement, Console& console);

  /// As Process takes them.
  void start(const std::vector<std::string>& arguments, std::map<int, int> descriptors);

  /// A sentence with the process's last words.
  std::string describe(const Exit& exit);

  /// Sets `restart_at`, later with each restart in a row. Returns false if there have been too many.
  bool plan_restart(const std::string& cause);

  const Placement placement;
  LineReader output;
  std::optional<TemporaryFolder> folder;  ///< A server's working files.
  std::optional<Process> process;
  Time restart_at = Time::max();
  std::string restart_cause;
  Time kill_at = Time::max();  ///< Set once the job has given the process up.

 private:
  std::string last_words_;
  bool hushed_ = false;
  Time started_;
  int restarts_ = 0;
};

}  // namespace cistern::cli
