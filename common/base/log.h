#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

/// Lines on standard error, safe from any thread. CISTERN_LOG=debug|info|warning|error sets the lowest level shown.
namespace cistern::log {

enum class Level { kDebug, kInfo, kWarning, kError };

/// Names this process in every later line.
void set_name(const std::string& name);

/// From now on, standard error may hold a line up for a second at most. Lines are then left out of it, and counted,
/// until it is read again.
void stop_waiting_for_reader();

/// Appends every later line to a file as well. Throws Error.
void copy_to(const std::string& path);

/// The level of a line that `write` wrote; nothing for any other text.
std::optional<Level> level_of(std::string_view line);

void write(Level level, std::string_view text);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace cistern::log
