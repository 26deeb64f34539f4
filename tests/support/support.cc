#include "tests/support/support.h"

#include <cstdlib>
#include <filesystem>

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

}  // namespace cistern::testing
