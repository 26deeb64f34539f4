#include "ps/coordinator/balance.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "common/base/units.h"

namespace cistern::ps {
namespace {

class Balancer {
 public:
  Balancer(std::vector<Holders> shards, const std::vector<std::string>& hosts, uint32_t copies)
      : present_(std::move(shards)),
        shards_(present_),
        hosts_(hosts),
        copies_(std::min<size_t>(copies, hosts.size())),
        copies_per_host_(divide_up(copies_, std::set(hosts.begin(), hosts.end()).size())),
        loads_(hosts.size()) {}

  std::vector<Holders> run() {
    for (Holders& holders : shards_) keep_those_that_fit(holders);
    for (Holders& holders : shards_) fill(holders);
    while (move_one_copy()) {
    }
    spread_leaders();
    return std::move(shards_);
  }

 private:
  static bool has(const Holders& holders, uint32_t server) {
    return std::ranges::find(holders, server) != holders.end();
  }

  bool crowds(const Holders& holders, uint32_t server) const {
    return static_cast<size_t>(std::ranges::count_if(
               holders, [&](uint32_t other) { return hosts_[other] == hosts_[server]; })) >= copies_per_host_;
  }

  void keep_those_that_fit(Holders& holders) {
    for (const uint32_t server : std::exchange(holders, {})) {
      if (holders.size() == copies_ || crowds(holders, server)) continue;
      holders.push_back(server);
      ++loads_[server];
    }
  }

  void fill(Holders& holders) {
    while (holders.size() < copies_) {
      // With many partners, a server that leaves or dies has its work spread over all the others.
      const auto cost = [&](uint32_t server) {
        const auto paired = holders.empty() ? pairings_.end() : pairings_.find(std::minmax(holders.front(), server));
        return std::tuple(has(holders, server), crowds(holders, server), loads_[server],
                          paired == pairings_.end() ? 0 : paired->second);
      };
      uint32_t best = 0;
      for (uint32_t server = 1; server < loads_.size(); ++server) {
        if (cost(server) < cost(best)) best = server;
      }
      if (!holders.empty()) ++pairings_[std::minmax(holders.front(), best)];
      holders.push_back(best);
      ++loads_[best];
    }
  }

  bool move_one_copy() {
    std::vector<uint32_t> servers(loads_.size());
    std::iota(servers.begin(), servers.end(), 0);
    std::ranges::stable_sort(servers, {}, [this](uint32_t server) { return loads_[server]; });
    // A copy that has yet to be made costs nothing to move.
    for (const bool only_unmade : {true, false}) {
      for (const uint32_t light : servers) {
        for (auto heavy = servers.rbegin(); loads_[*heavy] > loads_[light] + 1; ++heavy) {
          if (move_a_copy(*heavy, light, only_unmade)) return true;
        }
      }
    }
    return false;
  }

  bool move_a_copy(uint32_t from, uint32_t to, bool only_unmade) {
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      Holders& holders = shards_[shard];
      if (only_unmade && has(present_[shard], from)) continue;
      if (!has(holders, from) || has(holders, to) || (hosts_[from] != hosts_[to] && crowds(holders, to))) continue;
      *std::ranges::find(holders, from) = to;
      --loads_[from];
      ++loads_[to];
      return true;
    }
    return false;
  }

  void spread_leaders() {
    leads_.resize(loads_.size());
    for (const Holders& holders : shards_) ++leads_[holders.front()];
    for (bool moved = true; moved;) {
      moved = false;
      for (uint32_t server = 0; server < leads_.size(); ++server) moved = pass_a_lead_on(server) || moved;
    }
  }

  /// Along the shortest chain of backups that ends at a server which leads at least two shards fewer.
  bool pass_a_lead_on(uint32_t from) {
    if (leads_[from] <= std::ranges::min(leads_) + 1) return false;
    std::map<uint32_t, Holders*> reached_by{{from, nullptr}};
    std::vector<uint32_t> queue{from};
    for (size_t next = 0; next < queue.size(); ++next) {
      uint32_t server = queue[next];
      if (leads_[server] + 1 < leads_[from]) {
        ++leads_[server];
        --leads_[from];
        while (Holders* holders = reached_by.at(server)) {
          const auto backup = std::ranges::find(*holders, server);
          std::iter_swap(holders->begin(), backup);
          server = *backup;
        }
        return true;
      }
      for (Holders& holders : shards_) {
        if (holders.front() != server) continue;
        for (const uint32_t backup : holders) {
          if (reached_by.emplace(backup, &holders).second) queue.push_back(backup);
        }
      }
    }
    return false;
  }

  const std::vector<Holders> present_;
  std::vector<Holders> shards_;
  const std::vector<std::string>& hosts_;
  const size_t copies_;
  const size_t copies_per_host_;
  std::vector<size_t> loads_;
  std::vector<size_t> leads_;
  std::map<std::pair<uint32_t, uint32_t>, size_t> pairings_;  ///< How often `fill` has put two servers together.
};

}  // namespace

std::vector<Holders> balance(std::vector<Holders> present, const std::vector<std::string>& hosts, uint32_t copies) {
  return Balancer(std::move(present), hosts, copies).run();
}

}  // namespace cistern::ps
