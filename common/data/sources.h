#pragma once

#include <string>
#include <vector>

namespace cistern::data {

/// The files that `sources` name, source after source, each source's in the byte order of their paths. A folder is
/// searched to any depth. Folders and wildcards leave out names that start with `_` or `.`.
/// Throws BadInput for a source that gives no file.
std::vector<std::string> find_files(const std::vector<std::string>& sources);

}  // namespace cistern::data
