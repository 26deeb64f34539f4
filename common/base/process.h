#pragma once

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files.h"

namespace cistern {

/// The value of an environment variable; "" if it is not set.
std::string environment_variable(const char* name);

struct Pipe {
  /// Throws Error.
  Pipe();
  Descriptor reader;
  Descriptor writer;
};

/// A file in memory that holds `content`, for a child to read from its start. Throws Error.
Descriptor memory_file(std::string_view content);

struct Exit {
  int status = 0;  ///< 128 + N if a signal N ended it.
  bool by_signal = false;

  /// Such as "was killed by signal 9 (Killed)".
  std::string describe() const;
};

/// A child in a process group of its own, so that a terminal's Ctrl-C reaches only its
/// parent. It is killed when this object is destroyed, or when the thread that started it ends.
/// Once it is seen to have ended, the rest of its group is killed.
class Process {
 public:
  /// `descriptors` maps the child's numbers, below 10, to ours. Standard input is empty unless given.
  /// Without the path of a `program`, it is another instance of this one. Throws Error.
  Process(const std::vector<std::string>& arguments, const std::map<int, int>& descriptors,
          const std::string& program = "");
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  int pid() const { return pid_; }
  void signal(int number) const;

  /// How it ended, if it has.
  std::optional<Exit> poll();
  Exit wait();

 private:
  void reap(int options);

  int pid_ = -1;
  std::optional<Exit> exit_;
};

}  // namespace cistern
