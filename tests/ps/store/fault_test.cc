// The store on a disk that crashes, fills up, stalls and fails.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "common/base/error.h"
#include "tests/ps/store/faulty_file_system.h"
#include "tests/ps/store/harness.h"
#include "tests/support/support.h"

namespace cistern::ps {
namespace {

using cistern::testing::error_message;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr uint32_t kDim = 16;
const std::vector<TableSpec> kTables{summing_table("t", kDim)};

/// Two servers write checkpoints, and remove old ones, on a disk whose power is cut at random changes.
class CrashRun {
 public:
  static constexpr uint64_t kSteps = 10;

  explicit CrashRun(uint64_t seed) : random_(seed) {
    if (seed % 2 == 1) disk->other_device = root_ / "run";
  }

  /// Returns what was wrong after each crash that did not leave the last reported checkpoint, or a later one, whole.
  std::vector<std::string> run(size_t crashes) {
    disk->before_change = [&](const std::string& path) {
      if (!path.starts_with(root_ / "run")) return;
      const std::lock_guard lock(mutex_);
      // Reservoir sampling gives every change the same chance.
      const size_t place = changes_ < crashes ? changes_ : random_.below(changes_ + 1);
      ++changes_;
      if (place < crashes) crashes_[place] = {disk->crash("run", random_.below(3) * 0.4, random_), reported_};
    };
    train();
    EXPECT_EQ(crashes_.size(), crashes);
    std::vector<std::string> problems;
    for (const auto& entry : crashes_) {
      try {
        reopen(entry.second);
      } catch (const Error& error) {
        problems.emplace_back(error.what());
      }
    }
    return problems;
  }

 private:
  struct Crash {
    FaultyFileSystem::Image image;
    uint64_t reported;
  };

  static Request push_of(uint64_t step) { return run_of_keys(0, 100 * step, 300, kDim); }
  std::string folder_of(uint64_t step) const { return root_ / fmt::format("run/checkpoints/{:04}", step); }

  void train() {
    const auto options = [&](ShardId shard) {
      return StoreOptions{.shard_count = 2,
                          .shards = {shard},
                          .memory_budget = 64 * kKiB,
                          .data_dir = root_ / fmt::format("data-{}", shard),
                          .file_system = disk};
    };
    TestServer servers[] = {TestServer(kTables, options(0)), TestServer(kTables, options(1))};
    for (uint64_t step = 1; step <= kSteps; ++step) {
      begin_checkpoint(folder_of(step), disk);
      for (TestServer& server : servers) {
        server.push(push_of(step));
        server.store.pin(step);
        server.store.start_checkpoint(step, fmt::format("{}/part-{}", folder_of(step), server.shards[0]));
      }
      for (TestServer& server : servers) {
        EXPECT_EQ(server.await_outcome().error, "");
        server.store.release(step);
      }
      servers[0].commit(folder_of(step), 2, step);
      reported_ = step;
      amend_checkpoint(folder_of(step), {.only_if_best = true}, disk);
      if (step > 2) remove_checkpoint(folder_of(step - 2), disk);
    }
  }

  static void reopen(const Crash& crash) {
    const TemporaryFolder folder;
    FaultyFileSystem::unpack(crash.image, folder.path());
    const std::vector<std::string> checkpoints = list_checkpoints(folder / "run/checkpoints");
    for (const std::string& checkpoint : checkpoints) {
      for (const std::string& problem : verify_checkpoint(checkpoint)) throw Error("{}", problem);
    }
    const uint64_t step = checkpoints.empty() ? 0 : read_manifest(checkpoints.back()).step();
    if (step < crash.reported) throw Error("step {} was reported, but the newest is {}", crash.reported, step);
    if (step == 0) return;

    TestServer restored(kTables, {.shard_count = 2});
    restored.store.restore(checkpoints.back(), true);
    const Request all = run_of_keys(0, 0, 100 * kSteps + 300, kDim);
    std::vector<float> expected(all.gradients.size());
    for (uint64_t done = 1; done <= step; ++done) {
      for (size_t place = 0; place < size_t{300} * kDim; ++place) expected[100 * done * kDim + place] -= 1;
    }
    if (restored.pull(all) != expected) throw Error("the rows are not those of step {}", step);
  }

  const TemporaryFolder root_;
  Random random_;
  std::mutex mutex_;
  size_t changes_ = 0;
  std::atomic<uint64_t> reported_ = 0;
  std::map<size_t, Crash> crashes_;

 public:
  const std::shared_ptr<FaultyFileSystem> disk = std::make_shared<FaultyFileSystem>(root_.path());
};

TEST(Crash, LeavesTheLastReportedCheckpointWhole) {
  for (const uint64_t seed : {0, 1}) EXPECT_THAT(CrashRun(seed).run(24), IsEmpty()) << "seed " << seed;
}

TEST(Crash, ShowsAMissingSync) {
  for (bool FaultyFileSystem::*fault :
       {&FaultyFileSystem::ignores_file_syncs, &FaultyFileSystem::ignores_folder_syncs}) {
    CrashRun run(2);
    run.disk.get()->*fault = true;
    EXPECT_GT(run.run(12).size(), 4U);
  }
}

TEST(LongCrash, AThousandLeaveTheLastReportedCheckpointWhole) {
  for (uint64_t seed = 10; seed < 20; ++seed) EXPECT_THAT(CrashRun(seed).run(100), IsEmpty()) << "seed " << seed;
}

class FaultyDisk : public ::testing::Test {
 protected:
  static constexpr uint32_t kBatch = 1000;

  FaultyDisk() {
    disk->before_change = [&](const std::string&) { stalls_writes.wait(true); };
    disk->before_read = [&] {
      stalls_reads.wait(true);
      ++reads;
      return !fails_reads;
    };
  }
  ~FaultyDisk() override { resume(); }

  void resume() {
    for (std::atomic<bool>* stall : {&stalls_reads, &stalls_writes}) {
      *stall = false;
      stall->notify_all();
    }
  }

  static Request batch(uint64_t number) { return run_of_keys(0, number * kBatch, kBatch, kDim); }

  // Several times what memory holds, in too few files for a compaction to read them.
  void fill() {
    TestServer source(kTables, {.data_dir = root / "source", .file_system = disk});
    for (int number = 0; number < 40; ++number) source.push(batch(number));
    source.checkpoint(root / "filled");
    server.store.restore(root / "filled", true);
  }

  const TemporaryFolder root;
  std::atomic<bool> stalls_writes = false;
  std::atomic<bool> stalls_reads = false;
  std::atomic<bool> fails_reads = false;
  std::atomic<uint64_t> reads = 0;
  const std::shared_ptr<FaultyFileSystem> disk = std::make_shared<FaultyFileSystem>(root.path());
  TestServer server{kTables, {.memory_budget = kMiB, .data_dir = root / "data", .file_system = disk}};
};

TEST_F(FaultyDisk, WhenFullFailsACheckpointClearlyAndKeepsTheLast) {
  disk->other_device = root / "run";
  server.push(batch(0));
  server.checkpoint(root / "run/0");

  // Ever more room, so that each write on the way is the one that fails.
  int pushes = 1;
  for (int64_t room = 0;; room += 1 + room / 3) {
    server.push(run_of_keys(0, 0, 20, kDim));
    ++pushes;
    const uint64_t refused = disk->refused_writes;
    disk->room = room;
    const std::string error = error_message([&] { server.checkpoint(root / "run/1"); });
    if (std::filesystem::exists(root / "run/1/manifest")) break;
    ASSERT_GT(disk->refused_writes, refused) << error;
    EXPECT_THAT(error, AllOf(HasSubstr("the disk is full"), HasSubstr(root.path())));
    EXPECT_EQ(list_checkpoints(root / "run"), std::vector{root / "run/0"});
    EXPECT_THAT(verify_checkpoint(root / "run/0"), IsEmpty());
  }
  EXPECT_GT(pushes, 20);
  TestServer restored(kTables);
  restored.store.restore(root / "run/1", true);
  EXPECT_THAT(restored.pull(run_of_keys(0, 0, 20, kDim)), Each(-pushes));
}

TEST_F(FaultyDisk, WhenFullRefusesAPushWholeAndGoesOnOnceThereIsRoom) {
  disk->room = 1 * kMiB;
  int pushed = 0;
  const std::string error = error_message([&] {
    for (; pushed < 100; ++pushed) server.push(batch(pushed));
  });
  EXPECT_THAT(error, HasSubstr("the disk is full"));
  EXPECT_EQ(server.store.stats().tables[0].rows, pushed * kBatch);

  disk->room = INT64_MAX;
  for (; pushed < 40; ++pushed) server.push(batch(pushed));
  for (int number = 0; number < 40; ++number) EXPECT_THAT(server.pull(batch(number)), Each(-1)) << number;
}

TEST_F(FaultyDisk, WhenSlowHoldsPushesBackAndSaysWhy) {
  stalls_writes = true;
  int pushed = 0;
  while (server.store.pressure().empty() && pushed < 100) server.push(batch(pushed++));
  EXPECT_LT(pushed, 10);
  EXPECT_THAT(server.store.pressure(), HasSubstr("being written to disk"));
  EXPECT_THAT(server.pull(batch(0)), Each(-1));
  resume();
  while (!server.store.pressure().empty()) server.wait_and_poll();
}

TEST_F(FaultyDisk, WhenSlowDoesNotHoldUpWhatMemoryCanAnswer) {
  fill();
  server.push(batch(0));
  stalls_reads = true;
  const Ticket ticket = server.store.fetch(batch(1).list());
  EXPECT_FALSE(server.store.ready(ticket));
  EXPECT_FALSE(server.store.ready(server.store.fetch(batch(1).list())));
  EXPECT_TRUE(server.store.ready(server.store.fetch(batch(0).list())));
  server.push(batch(0));
  EXPECT_THAT(server.pull(batch(0)), Each(-3));

  resume();
  while (!server.store.ready(ticket)) server.wait_and_poll();
  fails_reads = true;
  EXPECT_THAT(server.pull(batch(1)), Each(-1));
  EXPECT_EQ(server.store.stats().keys_missed, 2 * kBatch);
}

TEST_F(FaultyDisk, WhenSlowLeavesNoRoomForEveryRequestAtOnce) {
  fill();
  stalls_reads = true;
  int admitted = 0;
  for (; admitted < 40 && server.store.has_room(batch(admitted).list()); ++admitted) {
    server.store.fetch(batch(admitted).list());
  }
  EXPECT_GE(admitted, 1);
  const uint64_t share_of_rows = kMiB / 16 * 9;
  EXPECT_LE(uint64_t{kBatch} * kDim * sizeof(float) * (admitted - 1), share_of_rows / 4) << "apart from the last";
  EXPECT_TRUE(server.store.has_room(run_of_keys(0, 0, 1, kDim).list()));

  resume();
  while (!server.store.has_room(batch(admitted).list())) server.wait_and_poll();
  EXPECT_THAT(server.pull(batch(admitted)), Each(-1));
}

TEST_F(FaultyDisk, IsNotReadAgainForAnnouncedKeys) {
  fill();
  server.store.announce(batch(3).list());
  EXPECT_EQ(server.store.stats().keys_missed, 0) << "so many rows would crowd out the hot ones";

  Request few = batch(3);
  few.keys.resize(few.segments.at(0).count = kBatch / 4);
  server.store.announce(few.list());
  EXPECT_EQ(server.store.stats().keys_missed, kBatch / 4);
  EXPECT_THAT(server.pull(few), Each(-1));
  EXPECT_EQ(server.store.stats().keys_missed, kBatch / 4);
}

TEST_F(FaultyDisk, IsNotReadAgainForWhatWasFetchedAtAPin) {
  fill();
  server.store.pin(1);
  server.store.start_checkpoint(1, root / "part");
  server.await_outcome();
  for (int number = 0; number < 8; ++number) server.push(batch(number));
  ASSERT_EQ(server.store.stats().pins_spilled, 1U);
  for (int number = 0; number < 10; ++number) {
    const Ticket ticket = server.store.fetch(batch(number).list(), 1);
    while (!server.store.ready(ticket)) server.wait_and_poll();
    server.store.poll();
    fails_reads = true;
    EXPECT_THAT(server.pull(1, batch(number)), Each(-1));
    fails_reads = false;
  }
}

TEST_F(FaultyDisk, IsHardlyReadForNewKeys) {
  fill();
  server.pull(batch(100));  // Loads the filters.
  reads = 0;
  EXPECT_THAT(server.pull(batch(101)), Each(0));
  EXPECT_LT(reads, kBatch / 20);
  server.pull(batch(1));
  EXPECT_GT(reads, kBatch / 4);
}

TEST_F(FaultyDisk, WhenAReadFailsNoRowStartsAfresh) {
  fill();
  fails_reads = true;
  EXPECT_THAT(error_message([&] { server.push(batch(2)); }),
              AllOf(HasSubstr("a planted fault"), HasSubstr(root / "data")));
  EXPECT_THAT(error_message([&] { server.pull(batch(2)); }), HasSubstr("a planted fault"));
  fails_reads = false;
  EXPECT_THAT(server.pull(batch(2)), Each(-1));
}

TEST_F(FaultyDisk, IsNotWrittenAgainByAResumeOnTheSameShards) {
  fill();
  const int64_t room = disk->room;
  server.push(run_of_keys(0, 0, 30, kDim));
  const uint64_t bytes = server.checkpoint(root / "next").bytes;
  EXPECT_LT(INT64_MAX - room, 1.1 * bytes);
  EXPECT_LT(room - disk->room, bytes / 100);
  for (const char* name : {"filled", "next"}) EXPECT_THAT(verify_checkpoint(root / name), IsEmpty());
}

TEST_F(FaultyDisk, OnAnotherDeviceGetsOnlyNewFiles) {
  disk->other_device = root / "run";
  for (int number = 0; number < 3; ++number) server.push(batch(number));
  const uint64_t full = server.checkpoint(root / "run/0").bytes;
  server.push(run_of_keys(0, 0, 30, kDim));
  const int64_t room = disk->room;
  const CheckpointOutcome next = server.checkpoint(root / "run/1");
  EXPECT_LT(next.new_bytes, full / 20);
  EXPECT_LT(room - disk->room, full / 10);
  remove_checkpoint(root / "run/0");
  EXPECT_THAT(verify_checkpoint(root / "run/1"), IsEmpty());
}

}  // namespace
}  // namespace cistern::ps
