#include "ps/store/table.h"

#include <algorithm>
#include <utility>

namespace cistern::ps {

void Expiry::count_row(TableState& state, uint64_t seen) const {
  ++state.rows;
  if (lifetime_ == 0) return;
  state.rows_by_period.resize(kRingSize);
  ++state.rows_by_period[seen / period_ % kRingSize];
}

void Expiry::uncount_row(TableState& state, uint64_t seen) const {
  --state.rows;
  --state.rows_by_period[seen / period_ % kRingSize];
}

void Expiry::advance(TableState& state, uint64_t steps) const {
  const uint64_t before = std::exchange(state.steps, state.steps + steps);
  if (state.rows_by_period.empty()) return;
  const uint64_t first = horizon(before) / period_;
  const uint64_t end = std::min(horizon(state.steps) / period_, first + kRingSize);
  for (uint64_t period = first; period < end; ++period) {
    state.rows -= std::exchange(state.rows_by_period[period % kRingSize], 0);
  }
}

Table::Table(const TableSpec& declared, uint64_t job_seed)
    : spec(declared),
      salt(table_salt(spec.name)),
      seed(job_seed),
      optimizer(make_optimizer(spec)),
      row_floats(spec.dim + optimizer.initial_state.size()),
      expiry(spec.retention.expire_after) {}

void Table::initial_row(Key key, float* row) const {
  initial_weights(key, row);
  std::ranges::copy(optimizer.initial_state, row + spec.dim);
}

}  // namespace cistern::ps
