#pragma once

#include <string>
#include <vector>

#include "ps/store/ledger.h"
#include "ps/store/tier.h"

namespace cistern::ps {

/// Does Store::restore. The rows go into memory if they all fit, else straight to the disk. `ledgers` is by shard.
void restore_checkpoint(const std::string& folder, bool progress, Memory& memory, Tier& tier,
                        std::vector<Ledger>& ledgers);

}  // namespace cistern::ps
