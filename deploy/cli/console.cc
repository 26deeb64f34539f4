#include "deploy/cli/console.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "deploy/cli/status_text.h"

namespace cistern::cli {
namespace {

using namespace std::chrono_literals;

constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

std::optional<Terminal> terminal_of(int descriptor) {
  if (::isatty(descriptor) != 1 || environment_variable("TERM") == "dumb") return std::nullopt;
  winsize size{};
  const bool has_size = ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return has_size ? Terminal{size.ws_row, size.ws_col} : Terminal();
}

Console::Console(const std::string& log_path, bool shows_progress)
    : log_(Descriptor::open(log_path, O_WRONLY | O_APPEND | O_CREAT)),
      shows_progress_(shows_progress),
      is_terminal_(terminal_of(STDERR_FILENO).has_value()),
      next_line_(started_ + 1s) {
  if (!log_) throw Error("cannot write {}: {}", log_path, last_system_error());
}

Console::~Console() { draw(""); }

void Console::relay(std::string_view line) {
  write_all(log_.number(), std::string(line) + "\n");
  const auto level = log::level_of(line);
  if (level != log::Level::kInfo && level != log::Level::kDebug) print(line);
}

void Console::warn(const std::string& text) {
  note("warning: " + text);
  print("warning: " + text);
}

void Console::note(const std::string& text) { write_all(log_.number(), text + "\n"); }

void Console::show(const std::string& status) {
  status_ = status;
  if (!shows_progress_) return;
  const StatusText text(status);
  if (const std::string line = text.evaluation(); line != last_evaluation_) print(last_evaluation_ = line);
  const Time now = Clock::now();
  if (is_terminal_) {
    draw(text.bar(terminal_of(STDERR_FILENO).value_or(Terminal()).columns - 1));
  } else if (now >= next_line_ && !text.is_over()) {
    print(text.progress());
    next_line_ = now + std::clamp<Duration>((now - started_) / 4, 2s, 60s);
  }
}

void Console::print(std::string_view line) {
  write_all(STDERR_FILENO, fmt::format("{}{}\n{}", bar_.empty() ? "" : kClearLine, line, bar_));
}

void Console::draw(const std::string& bar) {
  if (bar != bar_) write_all(STDERR_FILENO, kClearLine + (bar_ = bar));
}

}  // namespace cistern::cli
