#include "common/base/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "common/base/error.h"

namespace cistern {
namespace {

constexpr int kFirstSpareDescriptor = 10;

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot make a pipe: {}", last_system_error());
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

Descriptor memory_file(std::string_view content) {
  Descriptor file(::memfd_create("cistern", MFD_CLOEXEC));
  if (!file || !write_all(file.number(), content) || ::lseek(file.number(), 0, SEEK_SET) != 0) {
    throw Error("cannot hand the job to another process: {}", last_system_error());
  }
  return file;
}

std::string Exit::describe() const {
  if (!by_signal) return fmt::format("exited with status {}", status);
  return fmt::format("was killed by signal {} ({}){}", status - 128, ::strsignal(status - 128),
                     status - 128 == SIGKILL ? ", perhaps for lack of memory" : "");
}

Process::Process(const std::vector<std::string>& arguments, const std::map<int, int>& descriptors,
                 const std::string& program) {
  // After fork, a threaded program may not allocate.
  std::vector<const char*> argv{program.empty() ? "cistern" : program.c_str()};
  const char* path = program.empty() ? "/proc/self/exe" : program.c_str();
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  const auto nothing = Descriptor::open("/dev/null", O_RDONLY);
  std::map<int, int> wanted = descriptors;
  wanted.emplace(STDIN_FILENO, nothing.number());
  std::map<int, Descriptor> spares;
  for (const auto& [theirs, ours] : wanted)
    spares[theirs] = Descriptor(::fcntl(ours, F_DUPFD_CLOEXEC, kFirstSpareDescriptor));

  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw Error("cannot start a process: {}", last_system_error());
  if (pid_ > 0) return;
  ::setpgid(0, 0);
  ::signal(SIGTTOU, SIG_IGN);  // Outside the terminal's foreground group, a log line could otherwise stop it.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [theirs, spare] : spares) ::dup2(spare.number(), theirs);
  if (::getppid() == parent) ::execv(path, const_cast<char* const*>(argv.data()));
  ::_exit(127);
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (!exit_) ::kill(pid_, number);
}

std::optional<Exit> Process::poll() {
  if (!exit_) reap(WNOHANG);
  return exit_;
}

Exit Process::wait() {
  while (!exit_) reap(0);
  return *exit_;
}

void Process::reap(int options) {
  siginfo_t ended{};
  if (::waitid(P_PID, pid_, &ended, WEXITED | WNOWAIT | options) != 0 && errno != EINTR) exit_ = Exit{1};
  if (ended.si_pid != pid_) return;
  // What it started ends with it. Until it is reaped, no stranger can have its number for a group.
  ::kill(-pid_, SIGKILL);
  ::waitpid(pid_, nullptr, WNOHANG);
  exit_ = ended.si_code == CLD_EXITED ? Exit{ended.si_status} : Exit{128 + ended.si_status, true};
}

}  // namespace cistern
