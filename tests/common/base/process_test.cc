#include "common/base/process.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <thread>

namespace cistern {
namespace {

using ::testing::HasSubstr;

// A Process is this program again. glibc gives constructors the arguments, so the child's part comes before the tests.
__attribute__((constructor)) void play_child(int argc, char** argv) {
  if (argc != 3 || std::string_view(argv[1]) != "--child") return;
  const std::string_view part = argv[2];
  if (part == "speak") {
    write_all(3, "three");
    write_all(4, "four");
    char byte = 0;
    ::_exit(::read(STDIN_FILENO, &byte, 1) == 0 ? 7 : 1);
  }
  write_all(3, "ready");
  ::close(3);
  ::sleep(120);
  ::_exit(1);
}

/// Up to the end, which comes only when no process holds the writer.
std::string read_all(Pipe& pipe) {
  pipe.writer = Descriptor();
  std::string text;
  std::array<char, 64> chunk{};
  for (ssize_t count = 0; (count = ::read(pipe.reader.number(), chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), count);
  }
  return text;
}

void start_sleeper(std::optional<Process>& child) {
  Pipe ready;
  child.emplace(std::vector<std::string>{"--child", "sleep"}, std::map<int, int>{{3, ready.writer.number()}});
  EXPECT_EQ(read_all(ready), "ready");
}

TEST(Process, GetsItsDescriptorsAndAnEmptyInputAndGivesItsStatus) {
  Pipe first;  // Its writer is likely to be our 4, which the child's must not overwrite too early.
  Pipe second;
  Process child({"--child", "speak"}, {{3, second.writer.number()}, {4, first.writer.number()}});
  EXPECT_EQ(read_all(first), "four");
  EXPECT_EQ(read_all(second), "three");
  EXPECT_EQ(child.wait().status, 7);
  EXPECT_FALSE(child.wait().by_signal);
  EXPECT_EQ(child.poll().value_or(Exit()).describe(), "exited with status 7");
}

TEST(Process, HasItsOwnGroupAndTellsWhichSignalEndedIt) {
  std::optional<Process> child;
  start_sleeper(child);
  EXPECT_FALSE(child->poll());
  EXPECT_EQ(::getpgid(child->pid()), child->pid());
  child->signal(SIGUSR2);
  EXPECT_EQ(child->wait().status, 128 + SIGUSR2);
  EXPECT_THAT(child->wait().describe(), HasSubstr("killed by signal " + std::to_string(SIGUSR2)));
}

TEST(Process, IsKilledAndReapedWithItsObject) {
  std::optional<Process> child;
  start_sleeper(child);
  const int pid = child->pid();
  child.reset();
  EXPECT_EQ(::getpgid(pid), -1);
  EXPECT_EQ(errno, ESRCH);
}

TEST(Process, IsKilledWhenItsStarterEnds) {
  std::optional<Process> child;
  std::thread([&] { start_sleeper(child); }).join();
  EXPECT_EQ(child->wait().status, 128 + SIGKILL);
}

}  // namespace
}  // namespace cistern
