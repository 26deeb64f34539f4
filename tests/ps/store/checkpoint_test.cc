#include <gmock/gmock.h>
#include <rocksdb/file_system.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "common/base/error.h"
#include "common/base/random.h"
#include "ps/store/record.h"
#include "tests/ps/store/harness.h"
#include "tests/support/support.h"

namespace cistern::ps {
namespace {

namespace fs = std::filesystem;
using cistern::testing::error_message;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// In place, so that every link to the file sees it.
void overwrite(const std::string& path, const std::string& content) {
  std::ofstream(path, std::ios::binary) << content;
}

std::vector<std::string> files_under(const std::string& folder) {
  std::vector<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() {
    server.push(keys);
    server.checkpoint(first, 1);
    server.push(run_of_keys(0, 0, 10, 4));
    server.checkpoint(second, 2);
  }

  std::string refusal(const std::vector<TableSpec>& declared, bool progress = true, const StoreOptions& options = {}) {
    return error_message([&] { TestServer(declared, options).store.restore(second, progress); });
  }

  const TemporaryFolder folder;
  const std::string parent = folder / "checkpoints";
  const std::string first = parent + "/1";
  const std::string second = parent + "/2";
  const std::vector<TableSpec> tables{{.name = "t", .dim = 4, .optimizer = {.type = "adagrad", .lr = 1}}};
  const Request keys = run_of_keys(0, 0, 500, 4);
  TestServer server{tables};
};

TEST_F(Checkpoints, EachKindOfDamageToEachFileIsNamedAndNeverLoaded) {
  Random random(1);
  const std::vector<std::string> files = files_under(second);
  ASSERT_EQ(files.size(), 6U);
  for (const std::string& path : files) {
    const std::string whole = read_file(path, kMiB);
    const auto expect_named = [&](const char* damage) {
      SCOPED_TRACE(damage);
      EXPECT_THAT(verify_checkpoint(second), ElementsAre(HasSubstr(path + " is")));
      EXPECT_THAT(refusal(tables), HasSubstr(path + " is"));
    };
    for (const size_t place : {size_t{0}, size_t{8}, random.below(whole.size()), whole.size() - 1}) {
      std::string flipped = whole;
      flipped[place] ^= 1 << random.below(8);
      overwrite(path, flipped);
      expect_named("a flipped bit");
    }
    for (const size_t size : {size_t{0}, whole.size() - 1}) {
      overwrite(path, whole.substr(0, size));
      expect_named("a cut file");
    }
    overwrite(path, whole);
    fs::rename(path, folder / "aside");
    expect_named("a missing file");
    EXPECT_THAT(verify_checkpoints(list_checkpoints(parent)),
                ElementsAre(::testing::Field(&Damage::problem, path + " is missing")));
    fs::rename(folder / "aside", path);
  }
  EXPECT_THAT(verify_checkpoints(list_checkpoints(parent)), IsEmpty());
}

TEST_F(Checkpoints, DamageIsReportedWithAllThatShareTheFile) {
  const std::vector<std::string> files = files_under(second + "/part-0");  // The two sorted files come first.
  overwrite(files[1], "");
  overwrite(files[0], "");

  const std::vector<Damage> damage = verify_checkpoints(list_checkpoints(parent));
  ASSERT_EQ(damage.size(), 2U);
  EXPECT_THAT(damage[0].problem, HasSubstr(fs::path(files[0]).filename()));
  EXPECT_THAT(damage[0].checkpoints, ElementsAre(first, second));
  EXPECT_THAT(damage[1].checkpoints, ElementsAre(second));
}

/// Removes a checkpoint just as one of its files is opened.
class PruningDisk : public rocksdb::FileSystemWrapper {
 public:
  PruningDisk(std::string checkpoint, std::string file)
      : FileSystemWrapper(Default()), checkpoint_(std::move(checkpoint)), file_(std::move(file)) {}

  const char* Name() const override { return "PruningDisk"; }

  rocksdb::IOStatus NewSequentialFile(const std::string& path, const rocksdb::FileOptions& options,
                                      std::unique_ptr<rocksdb::FSSequentialFile>* file,
                                      rocksdb::IODebugContext* debug) override {
    if (path == file_) remove_checkpoint(checkpoint_);
    return target()->NewSequentialFile(path, options, file, debug);
  }

 private:
  std::string checkpoint_;
  std::string file_;
};

TEST_F(Checkpoints, OneThatIsRemovedWhileItIsVerifiedHarmsNoneThatSharesItsFiles) {
  const std::string shared = files_under(first + "/part-0").front();
  ASSERT_TRUE(fs::equivalent(shared, files_under(second + "/part-0").front()));

  const std::vector<Damage> damage = verify_checkpoints({first, second}, std::make_shared<PruningDisk>(first, shared));
  ASSERT_FALSE(fs::exists(first));
  EXPECT_THAT(damage, Each(::testing::Field(&Damage::checkpoints, ElementsAre(first))));
}

TEST_F(Checkpoints, OneThatIsGoneIsToldFromOneThatIsDamaged) {
  const auto removal = HasSubstr("a running job has just removed it");
  const auto refusals = [&] { return std::vector{refusal(tables), error_message([&] { read_manifest(second); })}; };
  fs::remove(second + "/manifest");
  EXPECT_THAT(refusals(), Each(::testing::AllOf(HasSubstr("manifest is missing"), ::testing::Not(removal))));
  remove_checkpoint(second);
  EXPECT_THAT(refusals(), Each(removal));
}

TEST_F(Checkpoints, APartOfAnotherCheckpointIsRefused) {
  fs::remove_all(second + "/part-0");
  fs::rename(first + "/part-0", second + "/part-0");
  EXPECT_THAT(refusal(tables), HasSubstr("part-0/part belongs to another checkpoint"));
}

TEST_F(Checkpoints, ANewerFormatIsRefusedByName) {
  std::string bytes = read_file(second + "/manifest", kMiB);
  bytes[8] = 3;
  const uint64_t checksum = hash_bytes(std::string_view(bytes).substr(0, bytes.size() - 8));
  std::memcpy(&bytes[bytes.size() - 8], &checksum, 8);
  overwrite(second + "/manifest", bytes);
  EXPECT_THAT(refusal(tables), HasSubstr("2/manifest has checkpoint format version 3"));
}

TEST_F(Checkpoints, TablesThatDoNotMatchAreRefusedByName) {
  EXPECT_THAT(refusal({summing_table("u", 4)}), HasSubstr("has no table 'u'"));
  EXPECT_THAT(refusal({summing_table("t", 8)}, false), HasSubstr("'t' has rows of 4 values, not rows of 8"));
  EXPECT_THAT(refusal({summing_table("t", 4)}), HasSubstr("the optimizer adagrad, not sgd"));
  EXPECT_THAT(refusal(tables, true, {.shard_count = 8}), HasSubstr("set cluster.shards to 64"));
  EXPECT_THAT(error_message([&] { server.store.restore(second, true); }), HasSubstr("in use"));
}

TEST_F(Checkpoints, OnlyPartsThatCoverEveryShardOnceAreCommitted) {
  TestServer some(tables, {.shards = {5}});
  const std::string third = parent + "/3";
  begin_checkpoint(third);
  EXPECT_EQ(some.write_part(third + "/part-0").error, "");
  EXPECT_THAT(error_message([&] { some.commit(third); }), HasSubstr("shard 0 is in 0 of its parts"));
  EXPECT_EQ(server.write_part(third + "/part-1").error, "");
  EXPECT_THAT(error_message([&] { some.commit(third, 2); }), HasSubstr("shard 5 is in 2 of its parts"));
  EXPECT_THAT(list_checkpoints(parent), ElementsAre(first, second));
  EXPECT_THAT(server.write_part(second + "/part-0").error, HasSubstr("exists already"));
  EXPECT_THAT(verify_checkpoint(second), IsEmpty());
}

TEST_F(Checkpoints, OpenWhenCopiedAndAreNotChangedByIt) {
  fs::copy(second, folder / "copy", fs::copy_options::recursive);
  remove_checkpoint(first);
  remove_checkpoint(second);
  EXPECT_TRUE(fs::is_empty(parent));
  const std::vector<std::string> files = files_under(folder / "copy");
  TestServer restored(tables);
  restored.store.restore(folder / "copy", true);
  EXPECT_EQ(restored.pull(keys), server.pull(keys));
  EXPECT_EQ(files_under(folder / "copy"), files);
  EXPECT_THAT(verify_checkpoint(folder / "copy"), IsEmpty());
  EXPECT_FALSE(fs::exists(restored.options.data_dir));
}

TEST_F(Checkpoints, HoldTheLedgersOfThePinAndGiveOnlyWeightsWithoutProgress) {
  server.store.ledger(3).record(7, {2, 20, 0});
  const Ledger pinned = server.store.ledger(3);
  server.store.pin(1);
  server.store.ledger(3).record(7, {1, 10, 0});
  server.store.start_checkpoint(1, parent + "/3/part-0");
  EXPECT_EQ(server.await_outcome().error, "");
  server.commit(parent + "/3");
  TestServer resumed(tables);
  resumed.store.restore(parent + "/3", true);
  EXPECT_TRUE(resumed.store.ledger(3) == pinned);

  for (const uint64_t budget : {kGiB, kKiB}) {
    TestServer fresh(tables, {.memory_budget = budget});
    fresh.store.restore(parent + "/3", false);
    EXPECT_TRUE(fresh.store.ledger(3) == Ledger{});
    EXPECT_EQ(fresh.store.stats().tables[0].rows, 500U);
    fresh.push(keys);  // Adagrad's first step is the whole rate.
    EXPECT_THAT(fresh.pull(run_of_keys(0, 10, 490, 4)), Each(-2));
  }
}

TEST(Checkpoint, WritesLittleAfterFewRowsChange) {
  const TemporaryFolder folder;
  TestServer server({summing_table("t", 32)});
  server.push(run_of_keys(0, 0, 40'000, 32));
  const uint64_t full = server.checkpoint(folder / "full").bytes;
  std::vector<uint64_t> written;
  for (int round = 0; round < 10; ++round) {
    server.push(run_of_keys(0, 400 * round, 400, 32));
    written.push_back(server.checkpoint(folder / std::to_string(round)).new_bytes);
  }
  std::ranges::sort(written);
  EXPECT_GT(written[0], full / 100);
  EXPECT_LT(written[5], full / 20);
}

// The example in docs/formats.md.
TEST(Formats, PlaceAndStartARowAsDocumented) {
  const uint64_t hash = key_hash(table_salt("users"), 42);
  EXPECT_EQ(hash, 0x5d99a457337608a1U);
  const DiskKey key = encode_key({42, static_cast<uint32_t>(hash), 3, static_cast<uint16_t>(shard_of(hash, 64))});
  EXPECT_THAT(std::vector<uint8_t>(key.begin(), key.end()),
              ElementsAre(0, 0x17, 0x33, 0x76, 0x08, 0xa1, 0, 0x03, 0, 0, 0, 0, 0, 0, 0, 0x2a));
  EXPECT_THAT(TestServer({{"users", 3, 0, {0, 0.5}}}).pull(run_of_keys(0, 42, 1, 3)),
              ElementsAre(-0.028206408F, 0.263465106F, -0.40712899F));
}

// The history of the kept checkpoint. A store that goes on from it must equal one that lived through it.
class KeptHistory {
 public:
  static std::vector<TableSpec> tables() {
    return {{"users", 4, 0, {0, 0.5}, {.type = "adam", .lr = 0.25}},
            {"items", 2, 0, {0, 0.5}, {.type = "adagrad", .lr = 0.5}, {.admit_after = 2, .expire_after = 3}},
            {"layer.weight", 16, 40, {1, 0.25}, {.type = "momentum", .lr = 0.125}}};
  }
  static void step(TestServer& server, uint32_t step) {
    server.push(run_of_keys(0, Key{0} - 3 + step, 4, 4, step));
    server.push(run_of_keys(1, Key{2} * step, 5, 2, step));
    server.push(run_of_keys(2, 0, 2, 16, step));
    for (const ShardId shard : server.shards) server.store.ledger(shard).record(9, {1, 32, 0});
  }
};

// Set CISTERN_NEW_FIXTURE to a new folder to keep a checkpoint of today's format there.
TEST(Checkpoint, OfEachFormatVersionStillOpens) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  if (source == nullptr) GTEST_SKIP() << "CISTERN_SOURCE_DIR is not set; run the tests through ./run test";
  const StoreOptions options{.shard_count = 4, .seed = 7};
  TestServer lived(KeptHistory::tables(), options);
  for (uint32_t step = 1; step <= 5; ++step) KeptHistory::step(lived, step);
  if (const char* folder = std::getenv("CISTERN_NEW_FIXTURE")) {
    // Its files are to have rows of a dropped table, which an older pin keeps on the disk.
    lived.store.declare(summing_table("dropped", 3));
    lived.push(run_of_keys(3, 0, 4, 3));
    const TemporaryFolder earlier;
    lived.checkpoint(earlier / "checkpoint");
    lived.store.pin(99);
    lived.store.drop(3);
    lived.checkpoint(folder, 5);
  }
  KeptHistory::step(lived, 6);

  const std::vector<std::string> kept = list_checkpoints(std::string(source) + "/tests/ps/store/fixtures");
  ASSERT_FALSE(kept.empty());
  for (const std::string& folder : kept) {
    EXPECT_THAT(verify_checkpoint(folder), IsEmpty());
    const Manifest manifest = read_manifest(folder);
    EXPECT_EQ(manifest.step(), 5U);
    EXPECT_TRUE(manifest.tables == KeptHistory::tables());
    EXPECT_THAT(manifest.rows, ElementsAre(8, 7, 2));

    TestServer restored(manifest.tables, options);
    restored.store.restore(folder, true);
    KeptHistory::step(restored, 6);
    EXPECT_TRUE(restored.store.ledger(2) == lived.store.ledger(2));
    for (const Request& keys :
         {run_of_keys(0, Key{0} - 5, 15, 4), run_of_keys(1, 0, 20, 2), run_of_keys(2, 0, 3, 16)}) {
      EXPECT_THAT(restored.pull(keys), ::testing::Pointwise(::testing::FloatNear(1e-5), lived.pull(keys)));
    }
  }
}

}  // namespace
}  // namespace cistern::ps
