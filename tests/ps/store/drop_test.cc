#include <gmock/gmock.h>

#include <filesystem>

#include "common/base/error.h"
#include "tests/ps/store/harness.h"

namespace cistern::ps {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr uint32_t kRows = 100'000;
constexpr uint32_t kDim = 32;

void fill(TestServer& server, TableId table) {
  for (Key first = 0; first < kRows; first += 2000) server.push(run_of_keys(table, first, 2000, kDim));
}

void await_clearing(TestServer& server) {
  while (!server.store.clearing().empty()) server.wait_and_poll();
}

uint64_t bytes_under(const std::string& folder) {
  uint64_t bytes = 0;
  std::error_code gone;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (const uint64_t size = entry.file_size(gone); !gone) bytes += size;
  }
  return bytes;
}

TEST(Drop, GivesMemoryBackEvenUnderAPin) {
  TestServer server({summing_table("kept", kDim), summing_table("big", kDim)});
  fill(server, 1);
  server.push(run_of_keys(0, 0, 100, kDim, 2));
  server.store.pin(1);
  fill(server, 1);
  const uint64_t before = server.store.stats().memory_bytes;
  ASSERT_GT(before, 2 * kRows * kDim * sizeof(float));

  server.store.drop(1);
  await_clearing(server);
  while (server.store.stats().memory_bytes > before / 4) server.wait_and_poll();
  EXPECT_THAT(server.pull(1, run_of_keys(0, 0, 100, kDim)), Each(-2));
  server.store.declare(1, summing_table("big", 3));
  EXPECT_THAT(server.pull(run_of_keys(1, 0, kRows, 3)), Each(0));
}

TEST(Drop, GivesTheDiskBackOnceNoOlderPinIsLeft) {
  const std::vector tables{summing_table("kept", kDim), summing_table("big", kDim)};
  const TemporaryFolder folder;
  TestServer source(tables);  // It writes one file, so that no merge of RocksDB's own takes the rows away early.
  source.push(run_of_keys(0, 0, 100, kDim, 2));
  fill(source, 1);
  source.checkpoint(folder / "filled");
  TestServer server(tables, {.memory_budget = 4 * kMiB});
  server.store.restore(folder / "filled", true);
  server.push(run_of_keys(1, 0, 2000, kDim));  // The pin has rows that are yet to be written.
  server.store.pin(1);
  const uint64_t before = server.store.stats().disk_bytes;
  ASSERT_GT(before, kRows * kDim * sizeof(float) / 2);

  server.store.drop(1);
  EXPECT_THAT(server.store.clearing(), ElementsAre(1));
  EXPECT_THAT([&] { server.store.declare(1, summing_table("big", 3)); }, ThrowsMessage<Error>(HasSubstr("not free")));
  server.checkpoint(folder / "meanwhile");
  EXPECT_GT(bytes_under(folder / "meanwhile"), before / 2);
  TestServer restored({summing_table("kept", kDim)}, {.memory_budget = 4 * kMiB});
  restored.store.restore(folder / "meanwhile", true);
  EXPECT_THAT(restored.pull(run_of_keys(0, 0, 100, kDim)), Each(-2));

  server.store.release(1);
  server.store.poll();
  await_clearing(server);
  EXPECT_LT(server.store.stats().disk_bytes, before / 100);
  server.store.declare(1, summing_table("big", 3));
  EXPECT_THAT(server.pull(run_of_keys(1, 0, kRows, 3)), Each(0));
  EXPECT_THAT(server.pull(run_of_keys(0, 0, 100, kDim)), Each(-2));
  server.checkpoint(folder / "after");
  EXPECT_LT(bytes_under(folder / "after"), before / 100);
}

TEST(Drop, OneNumberServesMoreTablesThanThereAreNumbers) {
  TestServer server({}, {.shard_count = 2});
  uint64_t early = 0;
  for (uint32_t round = 0; round < kMaxTables + 10; ++round) {
    const uint32_t dim = 1 + round % 40;
    server.store.declare(0, summing_table(fmt::format("table {}", round), dim));
    if (round % 64 == 0) {
      server.push(run_of_keys(0, 0, 3, dim));
      ASSERT_THAT(server.pull(run_of_keys(0, 0, 3, dim)), Each(-1));
    }
    server.store.drop(0);
    server.store.poll();
    ASSERT_THAT(server.store.clearing(), IsEmpty());
    if (round == 100) early = server.store.stats().memory_bytes;
  }
  EXPECT_EQ(server.store.stats().memory_bytes, early);
}

}  // namespace
}  // namespace cistern::ps
