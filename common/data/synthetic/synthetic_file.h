#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cistern::data {

/// The source of synthetic examples. Files of one world follow the same hidden model.
struct World {
  std::vector<std::string> dense;
  std::vector<std::string> sparse;
  uint64_t keys_per_slot = 1;  ///< At most 2^32.
  double exponent = 0;
  uint64_t seed = 0;
  uint32_t page_rows = 0;
  uint32_t group_rows = 0;
};

/// Writes a Parquet file whose last column is `label`. Each `stream` gives other examples. Throws Error.
void write_synthetic_file(const World& world, uint64_t stream, uint64_t rows, const std::string& path);

}  // namespace cistern::data
