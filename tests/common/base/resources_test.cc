#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <set>
#include <thread>

#include "common/base/bounded_queue.h"
#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/thread_pool.h"

namespace cistern {
namespace {

constexpr size_t kPooledBytes = 1 << 20;

TEST(Files, AreReplacedWholeAndReadWithinALimit) {
  const TemporaryFolder folder;
  const std::string content(100'000, '\0');
  write_file_atomically(folder / "f", "old");
  write_file_atomically(folder / "f", content);
  EXPECT_TRUE(read_file(folder / "f", content.size()) == content);
  EXPECT_THROW(read_file(folder / "f", content.size() - 1), BadInput);
  EXPECT_THROW(read_file(folder / "absent", 1), BadInput);
  EXPECT_THROW(read_file(folder.path(), 1), BadInput);
}

TEST(Files, AFailedWriteLeavesNothingBehind) {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder / "taken");
  EXPECT_THROW(write_file_atomically(folder / "taken", "x"), Error);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, ATemporaryFolderGoesWithItsContent) {
  std::string path;
  {
    const TemporaryFolder folder;
    path = folder.path();
    write_file_atomically(folder / "f", "x");
  }
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(BufferPool, ReusesABlockOnlyAfterItsLastCopy) {
  BufferPool pool;
  Buffer first = pool.take(kPooledBytes);
  void* address = first.data();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % 64, 0U);
  Buffer copy = first;
  first = {};
  const Buffer other = pool.take(kPooledBytes);
  EXPECT_NE(other.data(), address);
  copy = {};
  const Buffer larger = pool.take(kPooledBytes + 100);
  EXPECT_EQ(larger.data(), address);
  EXPECT_EQ(larger.size(), kPooledBytes + 100);
}

TEST(BufferPool, MayDieBeforeItsBuffers) {
  const Buffer buffer = BufferPool().take(kPooledBytes);
  std::memset(buffer.data(), 'x', buffer.size());
  EXPECT_EQ(Buffer::copy_of(buffer.as<char>().last(3)).text(), "xxx");
}

TEST(BoundedQueue, KeepsOrderAndItsBoundAndDrainsAfterClosing) {
  BoundedQueue<int> queue(2);
  std::atomic<int> pushed = 0;
  std::thread producer([&] {
    while (pushed < 1000 && queue.push(pushed)) ++pushed;
    queue.close();
  });
  int popped = 0;
  while (const auto item = queue.pop()) {
    EXPECT_EQ(*item, popped++);
    EXPECT_LE(pushed - popped, 2);
  }
  producer.join();
  EXPECT_EQ(popped, 1000);
  EXPECT_FALSE(queue.push(0));
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const size_t workers : {1, 3}) {
    ThreadPool pool(workers);
    for (size_t tasks = 0; tasks < 100; ++tasks) {
      std::vector<int> runs(tasks);
      pool.for_each(tasks, [&](size_t task, size_t worker) { runs[task] += worker < workers; });
      ASSERT_TRUE(runs == std::vector<int>(tasks, 1));
    }
  }
}

TEST(ThreadPool, KeepsEachWorkerOnItsThreadAlsoAfterAFailure) {
  ThreadPool pool(3);
  const auto threads = [&] {
    std::vector<std::thread::id> ids(3);
    pool.on_each_worker([&](size_t worker) { ids[worker] = std::this_thread::get_id(); });
    return ids;
  };
  const auto before = threads();
  EXPECT_EQ(std::set(before.begin(), before.end()).size(), 3U);
  EXPECT_TRUE(before[0] == std::this_thread::get_id());
  const auto fail_on_last = [](size_t worker) {
    if (worker == 2) throw BadInput("planted");
  };
  EXPECT_THROW(pool.on_each_worker(fail_on_last), BadInput);
  EXPECT_TRUE(threads() == before);
}

}  // namespace
}  // namespace cistern
