#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <numeric>

#include "common/base/random.h"
#include "tests/ps/store/harness.h"
#include "tests/support/support.h"

namespace cistern::ps {
namespace {

using cistern::testing::bad_input_message;
using cistern::testing::error_message;
using ::testing::Each;
using ::testing::HasSubstr;

TEST(Store, APullGivesInitialValuesAndCreatesNothing) {
  TableSpec table = summing_table("a", 7);
  table.init = {1, 0.5};
  const Request keys = run_of_keys(0, 0, 2000, 7, 0);
  TestServer server({table});
  const std::vector<float> values = server.pull(keys);
  const auto [lowest, highest] = std::ranges::minmax(values);
  EXPECT_TRUE(lowest >= 0.5 && lowest < 0.51 && highest > 1.49 && highest <= 1.5);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / values.size(), 1, 0.01);
  EXPECT_EQ(server.store.stats().tables[0].rows, 0U);

  server.push(keys);
  EXPECT_EQ(server.pull(keys), values);
  EXPECT_EQ(TestServer({table}, {.shard_count = 5, .workers = 2}).pull(keys), values);
  EXPECT_NE(TestServer({table}, {.seed = 2}).pull(keys), values);
  table.name = "b";
  EXPECT_NE(TestServer({table}).pull(keys), values);
  EXPECT_FALSE(std::filesystem::exists(server.options.data_dir));
}

TEST(Store, AtAPinUnknownKeysAreZerosButTensorsKeepTheirInitialValues) {
  TableSpec rows = summing_table("rows", 16);
  rows.init.center = 3;
  TableSpec tensor = rows;
  tensor.name = "tensor";
  tensor.dense_size = 32;
  TestServer server({rows});
  server.store.pin(1);
  server.store.declare(tensor);
  for (const TableId table : {0, 1}) server.push(run_of_keys(table, 0, 2, 16));
  uint64_t unknown = 0;
  EXPECT_THAT(server.pull(1, run_of_keys(0, 0, 2, 16), &unknown), Each(0));
  EXPECT_EQ(unknown, 2U);
  EXPECT_THAT(server.pull(1, run_of_keys(1, 0, 2, 16), &unknown), Each(3));
  EXPECT_EQ(unknown, 0U);
}

TEST(Store, RefusesBadRequestsByName) {
  TableSpec tensor = summing_table("tensor", 16);
  tensor.dense_size = 20;
  TestServer server({summing_table("rows", 4), tensor}, {.shard_count = 2, .shards = {1}});
  const auto refusal = [&](const Request& request) {
    return bad_input_message([&] { server.store.check(request.list()); });
  };
  EXPECT_THAT(refusal(run_of_keys(2, 0, 1, 4)), HasSubstr("no table 2"));
  EXPECT_THAT(refusal({{{0, 3}}, {1}}), HasSubstr("lists 3 keys, but holds 1"));
  EXPECT_THAT(refusal(run_of_keys(0, 0, 50, 4)), HasSubstr("'rows' is in shard 0"));
  EXPECT_THAT(refusal(run_of_keys(1, 2, 1, 16)), HasSubstr("'tensor' has 2 blocks"));
  EXPECT_THAT(bad_input_message([&] { server.store.declare(tensor); }), HasSubstr("'tensor' exists"));
  for (const SnapshotId snapshot : {1, 2, 3}) server.store.pin(snapshot);
  EXPECT_THAT(error_message([&] { server.store.pin(4); }), HasSubstr("at most 3"));
  EXPECT_THAT(error_message([&] { server.store.release(4); }), HasSubstr("not pinned"));
}

TEST(Store, HoldsManyRowsInOneShardAndTheLargestRows) {
  TableSpec wide{.name = "wide", .dim = kMaxRowFloats, .optimizer = {.type = "adam", .lr = 1}};
  const std::vector<TableSpec> tables{summing_table("many", 1), wide};
  TestServer server(tables, {.shard_count = 1});
  Request many = run_of_keys(0, 0, 100'000, 1);
  std::iota(many.gradients.begin(), many.gradients.end(), 0);
  server.push(many);
  server.push(run_of_keys(1, 0, 20, kMaxRowFloats));
  const TemporaryFolder folder;
  server.checkpoint(folder / "c");

  TestServer restored(tables, {.shard_count = 1});
  restored.store.restore(folder / "c", true);
  for (float& gradient : many.gradients) gradient = -gradient;
  EXPECT_TRUE(restored.pull(many) == many.gradients);
  EXPECT_THAT(restored.pull(run_of_keys(1, 0, 20, kMaxRowFloats)), Each(::testing::FloatNear(-1, 1e-5)));
}

TEST(Store, AdmitsAtTheNthPushWhateverIsPulled) {
  TestServer server({summing_table("t", 4, {.admit_after = 3})});
  const Request key = run_of_keys(0, 7, 1, 4);
  for (const float expected : {0, 0, -1, -2}) {
    server.push(key);
    for (int pull = 0; pull < 5; ++pull) EXPECT_THAT(server.pull(key), Each(expected));
    EXPECT_EQ(server.store.stats().tables[0].rows, expected < 0 ? 1U : 0U);
  }
}

TEST(Store, ExpiresARowWithinA64thOfItsLifetime) {
  for (const uint64_t lifetime : {1, 64, 65, 1000}) {
    for (const uint32_t stride : {1, 7}) {
      TestServer server({summing_table("t", 1, {.expire_after = lifetime})}, {.shard_count = 1});
      const Request key = run_of_keys(0, 7, 1, 1);
      const Request nothing = run_of_keys(0, 0, 0, 1);
      for (int life = 0; life < 3; ++life) {
        server.push(key);
        uint64_t unseen = 0;
        for (; server.store.stats().tables[0].rows == 1 && unseen < 2000; unseen += stride) {
          ASSERT_THAT(server.pull(key), Each(-1));
          server.store.apply({nothing.list(), {}, stride}, server.shards);
        }
        EXPECT_THAT(server.pull(key), Each(0));
        EXPECT_GE(unseen, lifetime);
        EXPECT_LT(unseen, lifetime + lifetime / 64 + stride);
      }
    }
  }
}

constexpr uint32_t kBatch = 1000;
Request batch(uint64_t number) { return run_of_keys(0, number * kBatch, kBatch, 16); }

TEST(Tier, OneScanDoesNotFlushTheHotRows) {
  TestServer server({summing_table("t", 16)}, {.shard_count = 4, .memory_budget = 2 * kMiB});
  for (int use = 0; use < 20; ++use) {
    for (const int number : {0, 1, 2}) server.push(batch(number));
  }
  for (int number = 3; number < 130; ++number) {
    server.pull(batch(number));
    if (number < 70) server.push(batch(number));
  }
  const StoreStats before = server.store.stats();
  EXPECT_GT(before.rows_evicted, 100 * kBatch);
  for (const int number : {0, 1, 2}) EXPECT_THAT(server.pull(batch(number)), Each(-20));
  EXPECT_EQ(server.store.stats().keys_missed, before.keys_missed);
}

TEST(Tier, APinSurvivesEveryRowBeingRewrittenWithinTheBudget) {
  constexpr uint64_t kBudget = 4 * kMiB;
  TestServer server({summing_table("t", 16)}, {.shard_count = 4, .workers = 2, .memory_budget = kBudget});
  // The first file that is written holds the pin, and is merged with others while the pin lasts.
  for (int number = 0; number < 15; ++number) server.push(batch(number));
  server.store.pin(1);
  for (int number = 0; number < 360; ++number) server.push(batch(number % 180));
  for (int number = 0; number < 30; ++number) EXPECT_THAT(server.pull(1, batch(number)), Each(number < 15 ? -1 : 0));
  EXPECT_THAT(server.pull(batch(0)), Each(-3));
  const StoreStats stats = server.store.stats();
  EXPECT_EQ(stats.pins_spilled, 1U);
  EXPECT_GT(stats.disk_bytes, 3 * kBudget);
  EXPECT_LT(stats.memory_bytes, kBudget + 4 * kMiB);  // Each worker has a few slabs that are partly used.
}

TEST(Tier, TheHitRateIsThatOfReadsAlone) {
  TestServer server({summing_table("t", 16)}, {.shard_count = 4, .memory_budget = 2 * kMiB});
  for (int number = 0; number < 100; ++number) {
    if (number % 2 == 0) server.store.fetch_for_update(batch(number).list());
    server.push(batch(number));
  }
  EXPECT_GT(server.store.stats().keys_missed, 50 * kBatch);
  EXPECT_EQ(server.store.stats().hit_rate(), 1);
  for (int use = 0; use < 4; ++use) server.pull(batch(100));
  EXPECT_EQ(server.store.stats().hit_rate(), 0.75);
}

TEST(Tier, MemoryThatRowsGiveUpToBuffersGoesBackToTheSystem) {
  constexpr uint64_t kBudget = 64 * kMiB;
  constexpr uint32_t kDim = 1024;
  TestServer server({summing_table("t", kDim)}, {.shard_count = 4, .memory_budget = kBudget});
  for (Key first = 0; first < 12'000; first += 100) server.push(run_of_keys(0, first, 100, kDim));
  server.write_part(server.options.data_dir + "/part");
  EXPECT_GT(server.store.stats().memory_bytes, kBudget / 2);
  const Ticket ticket = server.store.fetch(run_of_keys(0, 0, 2000, kDim).list());
  while (!server.store.ready(ticket)) server.wait_and_poll();
  server.store.poll();
  EXPECT_LT(server.store.stats().memory_bytes, kBudget / 2);
}

TEST(Tier, OldVersionsLeaveTheDiskOnceTheyOutweighTheRows) {
  constexpr uint32_t kDim = 1024;
  const Request all = run_of_keys(0, 0, 5000, kDim);
  TestServer server({summing_table("t", kDim)}, {.shard_count = 4});
  for (int round = 0; round < 3; ++round) {
    server.push(all);
    server.write_part(fmt::format("{}/part-{}", server.options.data_dir, round));
  }
  while (server.store.stats().disk_bytes > 2.1 * all.gradients.size() * sizeof(float)) server.wait_and_poll();
  EXPECT_THAT(server.pull(all), Each(-3));
}

TEST(Tier, ExpiredRowsLeaveTheDisk) {
  TestServer server({summing_table("t", 16, {.expire_after = 10})}, {.shard_count = 4, .memory_budget = kMiB});
  for (int number = 0; number < 300; ++number) server.push(batch(number));
  const StoreStats stats = server.store.stats();
  EXPECT_EQ(stats.tables[0].rows, 10 * kBatch);
  EXPECT_GT(stats.rows_written, 250 * kBatch);
  EXPECT_LT(stats.disk_bytes, stats.rows_written * 16 * sizeof(float) / 2);
}

TEST(Tier, WorksWithDirectIo) {
  TestServer server({summing_table("t", 16)}, {.memory_budget = 256 * kKiB, .direct_io = true});
  const std::string error = error_message([&] { server.checkpoint(server.options.data_dir + "/empty"); });
  if (error.find("Direct I/O is not supported") != std::string::npos) GTEST_SKIP() << error;
  for (int number = 0; number < 20; ++number) server.push(batch(number % 10));
  for (int number = 0; number < 10; ++number) EXPECT_THAT(server.pull(batch(number)), Each(-2));
  server.checkpoint(server.options.data_dir + "/full");
  EXPECT_THAT(verify_checkpoint(server.options.data_dir + "/full"), ::testing::IsEmpty());
}

class Moves : public ::testing::Test {
 protected:
  static std::vector<TableSpec> tables() { return {{"t", 16, 0, {0, 0.1}, {.type = "adam", .lr = 0.1}}}; }

  static void fill(TestServer& server, int batches) {
    for (int number = 0; number < batches; ++number) server.push(batch(number));
  }
};

TEST_F(Moves, ACopyLargerThanMemoryGoesOnBitForBitWithinTheBudget) {
  constexpr int kBatches = 100;
  for (const uint64_t source_budget : {kGiB, 2 * kMiB}) {
    TestServer source(tables(), {.shard_count = 1, .memory_budget = source_budget});
    fill(source, kBatches);
    source.store.ledger(0).record(4, {7, 70, 0});
    source.store.pin(1);
    source.push(batch(3));

    TestServer copy(tables(), {.shard_count = 1, .memory_budget = 2 * kMiB});
    copy.store.declare(summing_table("newer", 4));
    copy.store.drop_shard(0);
    copy.store.add_shard(0);
    for (const std::string& piece : source.export_shard(1, 0)) {
      EXPECT_LT(piece.size(), 1.2 * kMiB);
      copy.store.import_shard(0, piece);
    }
    EXPECT_EQ(std::filesystem::exists(source.options.data_dir), source_budget < kGiB);
    EXPECT_LT(copy.store.stats().memory_bytes, 3.5 * kMiB);
    EXPECT_EQ(copy.store.stats().tables[0].rows, kBatches * kBatch);
    EXPECT_TRUE(copy.store.ledger(0) == source.store.ledger(0));
    copy.push(batch(3));
    for (int number = 0; number < kBatches; number += 3) {
      for (TestServer* server : {&source, &copy}) server->push(batch(number));
      EXPECT_TRUE(copy.pull(batch(number)) == source.pull(batch(number)));
    }
  }
}

TEST_F(Moves, APieceThatDoesNotFitChangesNothing) {
  TestServer source(tables(), {.shard_count = 2});
  fill(source, 10);
  source.store.pin(1);
  const std::vector<std::string> pieces = source.export_shard(1, 0);
  ASSERT_GT(pieces.size(), 1U);
  TestServer copy(tables(), {.shard_count = 2});
  const auto refusal = [&](ShardId shard, std::string_view bytes) {
    return error_message([&] { copy.store.import_shard(shard, bytes); });
  };
  const auto resealed = [](std::string bytes) {
    const uint64_t checksum = hash_bytes(bytes);
    return bytes.append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  };
  std::string body = pieces[0].substr(0, pieces[0].size() - sizeof(uint64_t));
  EXPECT_THAT(refusal(0, ""), HasSubstr("cut short"));
  EXPECT_THAT(refusal(0, body), HasSubstr("checksum"));
  EXPECT_THAT(refusal(0, resealed(body.substr(0, body.size() - 1))), HasSubstr("cut short"));
  body[body.size() - 48 * sizeof(float) - 13] ^= 1;  // The last row's key.
  EXPECT_THAT(refusal(0, resealed(body)), HasSubstr("does not fit the table 't'"));
  EXPECT_THAT(refusal(0, pieces[1]), HasSubstr("out of order"));
  EXPECT_THAT(refusal(1, pieces[0]), HasSubstr("another shard"));
  EXPECT_EQ(copy.store.stats().tables[0].rows, 0U);
  for (const std::string& piece : pieces) copy.store.import_shard(0, piece);
  EXPECT_THAT(refusal(0, pieces[0]), HasSubstr("out of order"));
  EXPECT_EQ(copy.store.stats().tables[0].rows, source.store.stats(std::array{0U}).tables[0].rows);
}

TEST_F(Moves, ADroppedShardGivesItsMemoryBack) {
  TestServer server(tables(), {.shard_count = 1});
  fill(server, 50);
  const uint64_t full = server.store.stats().memory_bytes;
  server.store.drop_shard(0);
  server.store.add_shard(0);
  EXPECT_TRUE(server.pull(batch(0)) == TestServer(tables()).pull(batch(0)));
  fill(server, 50);
  EXPECT_LT(server.store.stats().memory_bytes, 1.2 * full);
}

TEST_F(Moves, ACheckpointLeavesOutTheBackups) {
  const TemporaryFolder folder;
  for (const ShardId shard : {0, 1}) {
    TestServer server({summing_table("t", 16)}, {.shard_count = 2});
    for (ShardId times = 0; times <= shard; ++times) fill(server, 5);
    server.store.pin(1);
    server.store.start_checkpoint(1, folder / ("c/part-" + std::to_string(shard)), std::array{shard});
    EXPECT_EQ(server.await_outcome().error, "");
    if (shard == 1) server.commit(folder / "c", 2);
  }
  EXPECT_EQ(read_manifest(folder / "c").rows[0], 5 * kBatch);

  // It starts from the whole of a part, whose other shard must not come to light.
  TestServer restored({summing_table("t", 16)}, {.shard_count = 2, .shards = {1}, .memory_budget = 64 * kKiB});
  restored.store.restore(folder / "c", true);
  restored.store.declare(summing_table("later", 16));
  restored.store.add_shard(0);
  for (int round = 0; round < 2; ++round) {
    const std::vector<float> values = restored.pull(batch(round));
    for (Key place = 0; place < kBatch; ++place) {
      ASSERT_EQ(values[place * 16], shard_of(key_hash(table_salt("t"), round * kBatch + place), 2) == 1 ? -2 : 0);
    }
    restored.push(run_of_keys(1, 0, kBatch, 16));
    EXPECT_EQ(restored.write_part(folder / ("d/part-" + std::to_string(round))).error, "");
  }
}

/// Servers that share 8 shards, and a job whose gradients depend on the weights that it pulls.
class Cluster {
 public:
  Cluster(size_t servers, size_t workers, uint64_t budget, bool reversed = false) : reversed_(reversed) {
    std::vector<TableSpec> declared = tables_;
    if (reversed) std::ranges::reverse(declared);
    for (size_t server = 0; server < servers; ++server) {
      StoreOptions options{.shard_count = kShards, .workers = workers, .memory_budget = budget};
      for (ShardId shard = server; shard < kShards; shard += servers) options.shards.push_back(shard);
      servers_.push_back(std::make_unique<TestServer>(declared, options));
    }
  }

  void train(uint64_t first_step, uint64_t end_step) {
    for (uint64_t step = first_step; step < end_step; ++step) {
      visit([&](Key key) { return hash_combine(step, key) % (key + 20) < 40; },
            [&](TestServer& server, Request& request) {
              request.gradients = server.pull(request);
              for (float& gradient : request.gradients)
                gradient = gradient * gradient - 0.01F * static_cast<float>(step % 5);
              server.push(request);
            });
    }
  }

  std::map<std::pair<uint32_t, Key>, std::vector<float>> weights() {
    std::map<std::pair<uint32_t, Key>, std::vector<float>> rows;
    visit([](Key) { return true; },
          [&](TestServer& server, Request& request) {
            const std::vector<float> values = server.pull(request);
            const uint32_t dim = server.store.tables()[request.segments[0].table].dim;
            for (size_t place = 0; place < values.size(); ++place)
              rows[{dim, request.keys[place / dim]}].push_back(values[place]);
          });
    return rows;
  }

  void save(const std::string& folder) {
    for (size_t server = 0; server < servers_.size(); ++server) {
      EXPECT_EQ(servers_[server]->write_part(folder + "/part-" + std::to_string(server)).error, "");
    }
    servers_[0]->commit(folder, servers_.size());
  }
  void restore(const std::string& folder) {
    for (const auto& server : servers_) server->store.restore(folder, true);
  }
  uint64_t keys_missed() const { return servers_[0]->store.stats().keys_missed; }

 private:
  static constexpr uint32_t kShards = 8;

  void visit(const std::function<bool(Key)>& chosen, const std::function<void(TestServer&, Request&)>& action) {
    for (TableId table = 0; table < tables_.size(); ++table) {
      const TableSpec& spec = tables_[table];
      std::vector<Request> requests(servers_.size());
      for (Key key = 0; key < (spec.is_dense() ? spec.dense_blocks() : 3000); ++key) {
        if (chosen(key))
          requests[shard_of(key_hash(table_salt(spec.name), key), kShards) % servers_.size()].keys.push_back(key);
      }
      for (size_t server = 0; server < servers_.size(); ++server) {
        requests[server].segments = {{static_cast<TableId>(reversed_ ? tables_.size() - 1 - table : table),
                                      static_cast<uint32_t>(requests[server].keys.size())}};
        action(*servers_[server], requests[server]);
      }
    }
  }

  const bool reversed_;
  const std::vector<TableSpec> tables_{
      {"a", 16, 0, {0, 0.1}, {.type = "adam", .lr = 0.01, .schedule = {.warmup_steps = 30}}},
      {"b", 5, 0, {0, 0.1}, {.type = "adagrad", .lr = 0.1}, {.admit_after = 2, .expire_after = 15}},
      {"c", 64, 640, {0, 0.1}, {.type = "momentum", .lr = 0.01}}};
  std::vector<std::unique_ptr<TestServer>> servers_;
};

TEST(Tier, TheBitsDoNotDependOnBudgetWorkersServersOrRestarts) {
  Cluster undisturbed(1, 1, kGiB);
  undisturbed.train(0, 60);
  const auto expected = undisturbed.weights();

  Cluster tiny(2, 2, 64 * kKiB);
  const TemporaryFolder folder;
  tiny.train(0, 20);
  tiny.save(folder / "20");
  tiny.train(20, 60);
  EXPECT_GT(tiny.keys_missed(), 0U);
  EXPECT_TRUE(tiny.weights() == expected);

  Cluster more(3, 1, 64 * kKiB, true);
  more.restore(folder / "20");
  more.train(20, 40);
  more.save(folder / "40");
  Cluster fewer(1, 3, kGiB);
  fewer.restore(folder / "40");
  fewer.train(40, 60);
  EXPECT_TRUE(fewer.weights() == expected);
}

}  // namespace
}  // namespace cistern::ps
