#pragma once

#include <string>

/// Names may hold any bytes, and what monitors read must be UTF-8. Both put U+FFFD for what is not.
namespace cistern::monitor {

std::string mend_utf8(const std::string& bytes);
/// With its quotation marks.
std::string as_json_string(const std::string& bytes);

}  // namespace cistern::monitor
