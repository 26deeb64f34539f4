#include "common/monitor/unicode.h"

#include <nlohmann/json.hpp>

namespace cistern::monitor {

using Json = nlohmann::json;

std::string mend_utf8(const std::string& bytes) { return Json::parse(as_json_string(bytes)); }

std::string as_json_string(const std::string& bytes) {
  return Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace cistern::monitor
