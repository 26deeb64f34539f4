#pragma once

#include <string>

#include "ps/coordinator/layout.h"
#include "ps/coordinator/reports.h"
#include "ps/coordinator/trend.h"

namespace cistern::ps {

/// What a coordinator leaves for the next one. Leases and pins are not in it: the servers' ledgers say what has been
/// trained, and a pin is made again.
struct Memo {
  uint64_t generation = 0;  ///< Counts the coordinators that the run has had.
  uint64_t data_fingerprint = 0;
  View view;
  Whereabouts whereabouts;
  Trend trend;
  Setbacks setbacks;  ///< Without the restarts, which `generation` counts.
};

std::string to_bytes(const Memo& memo);
/// Throws Error if the bytes are damaged or of a newer format.
Memo read_memo(const std::string& bytes);

}  // namespace cistern::ps
