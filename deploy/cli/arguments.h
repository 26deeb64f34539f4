#pragma once

#include <string>
#include <vector>

namespace cistern::cli {

/// Parses the command line, the program's name first, and runs its command. Returns or throws as the commands do.
int run_command_line(const std::vector<std::string>& words);

}  // namespace cistern::cli
