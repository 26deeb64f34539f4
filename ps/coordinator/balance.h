#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cistern::ps {

/// The servers that hold one shard, each by its place in a list of servers. The first leads it.
using Holders = std::vector<uint32_t>;

/// Where each shard should be: `copies` times, or once on each server if there are fewer, on different hosts as far as
/// there are any, with copies and leaders spread evenly. Moves no more than that takes.
/// `hosts` has the host of each server, and is not empty; `present` lists only those servers.
std::vector<Holders> balance(std::vector<Holders> present, const std::vector<std::string>& hosts, uint32_t copies);

}  // namespace cistern::ps
