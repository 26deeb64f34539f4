#include "ps/store/footprint.h"

#include "ps/store/memory/row_set.h"
#include "ps/store/table.h"

namespace cistern::ps {

uint64_t bytes_per_row(const TableSpec& spec) {
  constexpr uint64_t kIndexBytes = 16;  // An entry of 8, in pages that are about half full.
  return RowSet::cost_of(Table(spec, 0).row_floats) + kIndexBytes;
}

}  // namespace cistern::ps
