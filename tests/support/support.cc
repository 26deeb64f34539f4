#include "tests/support/support.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "common/base/error.h"

namespace cistern::testing {
namespace {

template <typename Expected>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace

std::string shared_data(const std::string& relative) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  const auto path = std::filesystem::path(source != nullptr ? source : ".") / "../shared/data" / relative;
  return std::filesystem::exists(path) ? path.string() : "";
}

std::string bad_input_message(const std::function<void()>& action) { return message_of<BadInput>(action); }

std::string error_message(const std::function<void()>& action) { return message_of<Error>(action); }

bool comes_true(const std::function<bool()>& condition) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  for (; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (std::chrono::steady_clock::now() > give_up) return false;
  }
  return true;
}

}  // namespace cistern::testing
