#pragma once

#include <cstdint>

#include "common/job/table_spec.h"

namespace cistern::ps {

/// About what one row of a table takes in memory, with its optimizer state and its share of the index.
uint64_t bytes_per_row(const TableSpec& spec);

}  // namespace cistern::ps
