#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/job/job.h"

namespace cistern::data {

/// The columns that are read from every file: the dense ones, the sparse ones, and last the label if it is wanted.
std::vector<std::string> wanted_columns(const DataConfig& config, bool labels);

/// How many of `wanted` are among `names`, apart from case and surrounding spaces.
size_t count_present(const std::vector<std::string>& wanted, const std::vector<std::string>& names);

/// The place in `names` of each of `wanted`: the exact name, or else one that differs in case or surrounding spaces.
/// Throws BadInput, naming `holder`, for a column that is missing or occurs twice.
std::vector<uint32_t> find_columns(const std::vector<std::string>& wanted, const std::vector<std::string>& names,
                                   const std::string& holder);

}  // namespace cistern::data
