#include "common/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <cstdlib>
#include <memory>

namespace cistern::log {
namespace {

std::string pattern(const std::string& name) { return "%H:%M:%S.%e %L " + name + ": %v"; }

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("cistern", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern(pattern("cistern"));
    if (const char* level = std::getenv("CISTERN_LOG")) {
      made.set_level(std::min(spdlog::level::from_str(level), spdlog::level::err));
    }
    return made;
  }();
  return instance;
}

}  // namespace

void set_name(const std::string& name) { logger().set_pattern(pattern(name)); }

void write(Level level, std::string_view text) {
  static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                      spdlog::level::err};
  logger().log(kLevels[static_cast<size_t>(level)], spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace cistern::log
