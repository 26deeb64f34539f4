#include "common/base/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/dist_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "common/base/error.h"
#include "common/base/text.h"

namespace cistern::log {
namespace {

std::string pattern(const std::string& name) { return "%H:%M:%S.%e %L " + name + ": %v"; }

std::string& process_name() {
  static std::string name = "cistern";
  return name;
}

class StandardError : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void stop_waiting() {
    const std::scoped_lock lock(mutex_);
    patience_ms_ = 1000;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (left_out_ > 0) {
      const std::string notice = fmt::format("{} log lines were left out while nothing read them", left_out_);
      if (send({message.logger_name, spdlog::level::warn, notice}, 0)) left_out_ = 0;
    }
    if (left_out_ > 0 || !send(message, patience_ms_)) ++left_out_;
  }

  void flush_() override {}

  /// Returns false if the reader made no room in time. A pipe that has room takes PIPE_BUF bytes without waiting.
  bool send(const spdlog::details::log_msg& message, int patience_ms) {
    spdlog::memory_buf_t line;
    if (is_mid_line_) line.push_back('\n');
    formatter_->format(message, line);
    for (std::string_view rest(line.data(), line.size()); !rest.empty();) {
      pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
      const int ready = ::poll(&stream, 1, patience_ms);
      if (ready == 0) return false;
      const ssize_t sent =
          ready < 0 ? -1 : ::write(STDERR_FILENO, rest.data(), std::min<size_t>(rest.size(), PIPE_BUF));
      if (sent < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (sent <= 0) break;  // There is nowhere to report it.
      rest.remove_prefix(sent);
      is_mid_line_ = !rest.empty();
    }
    return true;
  }

  int patience_ms_ = -1;  // No limit.
  uint64_t left_out_ = 0;
  bool is_mid_line_ = false;
};

const std::shared_ptr<StandardError>& standard_error() {
  static const auto sink = std::make_shared<StandardError>();
  return sink;
}

/// Unlike a logger's own list, it may grow while other threads log.
const std::shared_ptr<spdlog::sinks::dist_sink_mt>& copies() {
  static const auto sinks = std::make_shared<spdlog::sinks::dist_sink_mt>();
  return sinks;
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("cistern", {standard_error(), copies()});
    made.set_pattern(pattern(process_name()));
    if (const char* level = std::getenv("CISTERN_LOG")) {
      made.set_level(std::min(spdlog::level::from_str(level), spdlog::level::err));
    }
    return made;
  }();
  return instance;
}

// A message may quote a peer, whose text must not pass for a line of its own or steer a terminal.
std::string as_one_entry(std::string_view text) {
  std::string shown = printable(text);
  for (size_t end = shown.find('\n'); end != std::string::npos; end = shown.find('\n', end + 1)) {
    const std::string_view next = std::string_view(shown).substr(end + 1);
    if (level_of(next) || next.starts_with("error: ")) shown.insert(end + 1, "  ");
  }
  return shown;
}

}  // namespace

void set_name(const std::string& name) {
  process_name() = name;
  logger().set_pattern(pattern(name));
}

void stop_waiting_for_reader() { standard_error()->stop_waiting(); }

void copy_to(const std::string& path) {
  try {
    const auto file = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path);
    file->set_pattern(pattern(process_name()));
    copies()->add_sink(file);
  } catch (const spdlog::spdlog_ex& error) {
    throw Error("{}", error.what());
  }
  logger().flush_on(spdlog::level::trace);
}

std::optional<Level> level_of(std::string_view line) {
  constexpr size_t kLetter = std::string_view("00:00:00.000 ").size();
  if (line.size() < kLetter + 2 || line[2] != ':' || line[8] != '.' || line[kLetter + 1] != ' ') return std::nullopt;
  const size_t level = std::string_view("DIWE").find(line[kLetter]);
  return level == std::string_view::npos ? std::nullopt : std::optional(static_cast<Level>(level));
}

void write(Level level, std::string_view text) {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                      spdlog::level::err};
  logger().log(kLevels[static_cast<size_t>(level)], spdlog::string_view_t(as_one_entry(text)));
}

}  // namespace cistern::log
