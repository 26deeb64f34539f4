#include <gmock/gmock.h>

#include "common/base/files.h"
#include "ps/coordinator/advice.h"
#include "ps/coordinator/balance.h"
#include "ps/coordinator/lease_book.h"
#include "ps/coordinator/memo.h"

namespace cistern::ps {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t kShards = 64;

std::vector<std::string> hosts_for(uint32_t servers, uint32_t servers_per_host = 1) {
  std::vector<std::string> hosts(servers);
  for (uint32_t server = 0; server < servers; ++server) hosts[server] = std::to_string(server / servers_per_host);
  return hosts;
}

std::vector<Holders> dealt(const std::vector<std::string>& hosts, uint32_t copies) {
  return balance(std::vector<Holders>(kShards), hosts, copies);
}

/// Between the servers with the most and the fewest, counting each shard's first `ranks` holders.
size_t spread(const std::vector<Holders>& shards, uint32_t servers, size_t ranks) {
  std::vector<size_t> loads(servers);
  for (const Holders& holders : shards) {
    for (size_t rank = 0; rank < std::min(ranks, holders.size()); ++rank) ++loads[holders[rank]];
  }
  return std::ranges::max(loads) - std::ranges::min(loads);
}

size_t copies_made(const std::vector<Holders>& before, const std::vector<Holders>& after) {
  size_t made = 0;
  for (size_t shard = 0; shard < after.size(); ++shard) {
    for (const uint32_t server : after[shard]) made += std::ranges::count(before[shard], server) == 0 ? 1 : 0;
  }
  return made;
}

template <typename Check>
void for_each_cluster(Check check) {
  for (uint32_t copies = 1; copies <= 2; ++copies) {
    for (uint32_t servers = copies; servers <= 12; ++servers) {
      SCOPED_TRACE(fmt::format("{} copies on {} servers", copies, servers));
      check(servers, copies);
    }
  }
}

TEST(Balance, SpreadsCopiesAndLeadersEvenlyAndThenRests) {
  for_each_cluster([](uint32_t servers, uint32_t copies) {
    const std::vector<Holders> shards = dealt(hosts_for(servers), copies);
    for (const Holders& holders : shards) EXPECT_EQ(std::set(holders.begin(), holders.end()).size(), copies);
    EXPECT_LE(spread(shards, servers, copies), 1);
    EXPECT_LE(spread(shards, servers, 1), 1);
    EXPECT_EQ(balance(shards, hosts_for(servers), copies), shards);
  });
}

TEST(Balance, KeepsAShardsCopiesOnOtherHosts) {
  for (const uint32_t copies : {2, 3}) {
    const std::vector<std::string> hosts = hosts_for(7, 3);
    for (const Holders& holders : balance(std::vector<Holders>(kShards, {0, 1}), hosts, copies)) {
      std::set<std::string> used;
      for (const uint32_t server : holders) used.insert(hosts[server]);
      EXPECT_EQ(used.size(), copies);
    }
  }
}

TEST(Balance, MakesDoWithTooFewHostsOrServers) {
  for (const Holders& holders : dealt(hosts_for(2, 2), 3)) EXPECT_THAT(holders, testing::UnorderedElementsAre(0, 1));
}

TEST(Balance, CopiesOnlyANewServersShare) {
  for_each_cluster([](uint32_t servers, uint32_t copies) {
    const std::vector<Holders> before = dealt(hosts_for(servers), copies);
    const std::vector<Holders> after = balance(before, hosts_for(servers + 1), copies);
    EXPECT_EQ(copies_made(before, after), kShards * copies / (servers + 1));
    EXPECT_LE(spread(after, servers + 1, copies), 1);
    EXPECT_LE(spread(after, servers + 1, 1), 1);
  });
}

TEST(Balance, CopiesOnlyWhatALeavingServerHeld) {
  for_each_cluster([](uint32_t servers, uint32_t copies) {
    std::vector<Holders> before = dealt(hosts_for(servers + 1), copies);
    size_t lost = 0;
    for (Holders& holders : before) lost += std::erase(holders, servers);
    const std::vector<Holders> after = balance(before, hosts_for(servers), copies);
    EXPECT_EQ(copies_made(before, after), lost);
    EXPECT_LE(spread(after, servers, copies), 1);
    EXPECT_LE(spread(after, servers, 1), 1);
  });
}

/// One shard, led by server 1, with a backup on 2 that has caught up and one on 3 that has not.
Whereabouts three_copies() {
  return {.sites = {{1, {"a:1", "a", 11}}, {2, {"b:1", "b", 12}}, {3, {"c:1", "c", 13, true}}},
          .shards = {{1, {{2, 20, true, true}, {3, 21, false, false}}}},
          .feeds = {{{1, 2}, 30}, {{1, 3}, 31}}};
}

TEST(Layout, ABackupThatHasCaughtUpTakesOver) {
  Layout layout(three_copies(), 2, 100);
  EXPECT_TRUE(layout.remove(1));
  EXPECT_EQ(layout.leaders(), std::vector<ServerId>{2});
}

TEST(Layout, ABackupThatHasNotCaughtUpNeverTakesOver) {
  Layout layout(three_copies(), 2, 100);
  EXPECT_TRUE(layout.remove(2));
  EXPECT_FALSE(layout.remove(1));
  EXPECT_FALSE(layout.is_dealt());
}

TEST(LeaseBook, EndsThoughAnEarlierCoordinatorsPushLandsLate) {
  Charter charter{.purpose = Charter::Purpose::kTrain, .train = {.batch_size = 1}, .train_splits = {{3}}};
  uint64_t leases = 0;
  LeaseBook book(charter, {}, leases);
  book.observe({.open = {{0, {1, 1}}}});
  book.grant(7, 0);
  EXPECT_EQ(book.leases_of(7, 0).at(0).first, 1);
  book.observe({.open = {{0, {3, 3}}}});
  EXPECT_TRUE(book.is_done());
}

Memo example_memo() {
  return {4,
          0xfeed,
          {.version = 9, .incarnation = 5, .epoch = 3, .servers = {"a:1"}, .owners = {0}, .restore_from = "there"},
          three_copies()};
}

void expect_example(const Memo& memo) {
  EXPECT_EQ(std::tuple(memo.generation, memo.data_fingerprint), std::tuple(4, 0xfeed));
  EXPECT_EQ(std::tuple(memo.view.version, memo.view.incarnation, memo.view.epoch), std::tuple(9, 5, 3));
  EXPECT_EQ(memo.view.restore_from, "there");
  EXPECT_EQ(memo.whereabouts.feeds, example_memo().whereabouts.feeds);
  const Whereabouts::Site& site = memo.whereabouts.sites.at(3);
  EXPECT_EQ(std::tuple(site.address, site.host, site.pid, site.retiring), std::tuple("c:1", "c", 13, true));
  EXPECT_FALSE(memo.whereabouts.sites.at(2).retiring);
  const Whereabouts::Shard& shard = memo.whereabouts.shards.at(0);
  const auto fields = [](const auto& each) { return std::tuple(each.server, each.copy, each.inherited, each.synced); };
  EXPECT_EQ(shard.leader, 1);
  EXPECT_EQ(fields(shard.backups.at(0)), std::tuple(2, 20, true, true));
  EXPECT_EQ(fields(shard.backups.at(1)), std::tuple(3, 21, false, false));
}

TEST(Memo, ComesBackAsItWas) {
  Memo memo = example_memo();
  memo.setbacks = {1, 2, 3};
  memo = read_memo(to_bytes(memo));
  expect_example(memo);
  EXPECT_EQ(std::tuple(memo.setbacks.failovers, memo.setbacks.rollbacks, memo.setbacks.steps_repeated),
            std::tuple(1, 2, 3));
}

TEST(Memo, ReadsVersion1) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  if (source == nullptr) GTEST_SKIP() << "CISTERN_SOURCE_DIR is not set";
  const std::string path = std::string(source) + "/tests/ps/coordinator/fixtures/memo-version-1";
  expect_example(read_memo(read_file(path, kMiB)));
}

// Set CISTERN_NEW_FIXTURE to a new file to keep a memo of today's format there.
TEST(Memo, ReadsVersion2) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  if (source == nullptr) GTEST_SKIP() << "CISTERN_SOURCE_DIR is not set";
  Memo memo = example_memo();
  memo.view.tables = {{.dim = 2, .serial = 8}, {.name = "kept", .dim = 3, .serial = 6}};
  memo.view.restored = {1};
  memo.view.era = 7;
  if (const char* path = std::getenv("CISTERN_NEW_FIXTURE")) write_file_atomically(path, to_bytes(memo));
  const Memo kept = read_memo(read_file(std::string(source) + "/tests/ps/coordinator/fixtures/memo-version-2", kMiB));
  expect_example(kept);
  EXPECT_TRUE(kept.view.tables == memo.view.tables && kept.view.has(1, 6));
  EXPECT_EQ(std::tuple(kept.view.restored, kept.view.era), std::tuple(memo.view.restored, 7));
}

TEST(Memo, RefusesEveryChangedByteAndEveryCut) {
  const std::string whole = to_bytes(example_memo());
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string changed = whole;
    changed[place] ^= 0x10;
    EXPECT_THAT([&] { read_memo(changed); }, ThrowsMessage<Error>(HasSubstr("checksum"))) << place;
    EXPECT_THAT([&] { read_memo(whole.substr(0, place)); }, ThrowsMessage<Error>(HasSubstr("checksum"))) << place;
  }
}

using Verdict = std::tuple<std::string, uint32_t, uint32_t, uint32_t>;

Verdict advice_for(const Workload& workload) {
  const Advice advice = advise(workload);
  return {advice.limited_by, advice.wanted.trainers, advice.wanted.servers, advice.wanted.evaluators};
}

Workload training_with(double compute, double data, double servers) {
  return {.present = {4, 2, 1},
          .training = TrainingRecord{.compute_share = compute, .data_share = data, .server_share = servers},
          .trains = true,
          .evaluates = true};
}

TEST(Advice, NamesWhatTheTrainersSpendTheirTimeOn) {
  EXPECT_EQ(advice_for(training_with(0.9, 0.05, 0.05)), Verdict("trainers", 6, 2, 1));
  EXPECT_EQ(advice_for(training_with(0.4, 0.5, 0.1)), Verdict("data", 6, 2, 1));
  EXPECT_EQ(advice_for(training_with(0.4, 0.1, 0.5)), Verdict("servers", 4, 3, 1));
}

TEST(Advice, AsksForAMissingRoleAndOtherwiseWaitsForAMeasurement) {
  EXPECT_EQ(advice_for({.present = {1, 0, 0}, .trains = true}), Verdict("servers", 1, 1, 0));
  EXPECT_EQ(advice_for({.present = {0, 1, 0}, .trains = true, .evaluates = true}), Verdict("trainers", 1, 1, 1));
  EXPECT_EQ(advice_for({.present = {2, 1, 0}, .trains = true}), Verdict("", 2, 1, 0));
}

TEST(Advice, WantsTheEvaluatorsThatWouldKeepUp) {
  Workload workload = training_with(0.9, 0.05, 0.05);
  workload.evaluation_period = 100;
  workload.evaluation = EvaluationRecord{.step = 100, .evaluators = 2, .finished_at_step = 350};
  EXPECT_EQ(advice_for(workload), Verdict("trainers", 6, 2, 5));
  workload.waits_for_evaluation = true;
  EXPECT_EQ(advice_for(workload), Verdict("evaluators", 4, 2, 2));
}

}  // namespace
}  // namespace cistern::ps
