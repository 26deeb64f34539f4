#include "ps/coordinator/balance.h"

#include <algorithm>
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
      : shards_(std::move(shards)),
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
      const auto cost = [&](uint32_t server) {
        return std::tuple(has(holders, server), crowds(holders, server), loads_[server]);
      };
      uint32_t best = 0;
      for (uint32_t server = 1; server < loads_.size(); ++server) {
        if (cost(server) < cost(best)) best = server;
      }
      holders.push_back(best);
      ++loads_[best];
    }
  }

  bool move_one_copy() {
    std::vector<uint32_t> servers(loads_.size());
    std::iota(servers.begin(), servers.end(), 0);
    std::ranges::stable_sort(servers, {}, [this](uint32_t server) { return loads_[server]; });
    for (const uint32_t light : servers) {
      for (auto heavy = servers.rbegin(); loads_[*heavy] > loads_[light] + 1; ++heavy) {
        if (move_a_copy(*heavy, light)) return true;
      }
    }
    return false;
  }

  bool move_a_copy(uint32_t from, uint32_t to) {
    for (Holders& holders : shards_) {
      if (!has(holders, from) || has(holders, to) || (hosts_[from] != hosts_[to] && crowds(holders, to))) continue;
      *std::ranges::find(holders, from) = to;
      --loads_[from];
      ++loads_[to];
      return true;
    }
    return false;
  }

  void spread_leaders() {
    std::vector<size_t> leads(loads_.size());
    for (const Holders& holders : shards_) ++leads[holders.front()];
    for (bool moved = true; moved;) {
      moved = false;
      for (Holders& holders : shards_) {
        const auto lightest = std::ranges::min_element(holders, {}, [&](uint32_t server) { return leads[server]; });
        if (leads[holders.front()] <= leads[*lightest] + 1) continue;
        --leads[holders.front()];
        ++leads[*lightest];
        std::iter_swap(holders.begin(), lightest);
        moved = true;
      }
    }
  }

  std::vector<Holders> shards_;
  const std::vector<std::string>& hosts_;
  const size_t copies_;
  const size_t copies_per_host_;
  std::vector<size_t> loads_;
};

}  // namespace

std::vector<Holders> balance(std::vector<Holders> present, const std::vector<std::string>& hosts, uint32_t copies) {
  return Balancer(std::move(present), hosts, copies).run();
}

}  // namespace cistern::ps
