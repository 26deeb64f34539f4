#pragma once

#include <cstdint>
#include <vector>

#include "common/base/key_numbers.h"
#include "common/data/batch.h"
#include "common/data/columns.h"
#include "common/data/rows.h"

namespace cistern::data {

/// Turns ranges of rows into batches: transforms the dense values and deduplicates each table's keys.
class Batcher {
 public:
  explicit Batcher(const DataConfig& config);

  void fill(const Rows& rows, size_t first_row, size_t count, Selection selection, Batch& batch);

 private:
  void fill_table(TableId table, const Rows& rows, size_t first_row, Batch& batch);

  bool log_dense_;
  std::vector<std::vector<uint32_t>> columns_of_table_;
  KeyNumbers numbers_;
};

}  // namespace cistern::data
