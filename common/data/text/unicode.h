#pragma once

#include <string>
#include <string_view>

namespace cistern::data {

/// `text` itself if it is UTF-8. Otherwise it is taken as Windows-1252 and converted into `scratch`.
std::string_view as_utf8(std::string_view text, std::string& scratch);

}  // namespace cistern::data
