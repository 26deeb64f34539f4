#include "ps/store/disk/database.h"

#include <gmock/gmock.h>
#include <rocksdb/file_system.h>
#include <rocksdb/perf_context.h>
#include <rocksdb/perf_level.h>

#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "common/base/files.h"
#include "common/base/random.h"
#include "tests/support/support.h"

namespace cistern::ps {
namespace {

using ::testing::HasSubstr;

/// Fails with plain I/O errors, as RocksDB reports every errno but a few.
class RefusingDisk : public rocksdb::FileSystemWrapper {
 public:
  RefusingDisk() : FileSystemWrapper(Default()) {}

  std::atomic<bool> has_links = true;
  std::atomic<bool> fails_merges = false;
  std::atomic<int> manifest_writes_left = INT_MAX;
  rocksdb::IOStatus manifest_error;
  std::atomic<int> refusals = 0;

 private:
  using IOStatus = rocksdb::IOStatus;
  using File = std::unique_ptr<rocksdb::FSWritableFile>;
  using Context = rocksdb::IODebugContext*;

  class Manifest : public rocksdb::FSWritableFileOwnerWrapper {
   public:
    Manifest(File real, RefusingDisk& disk) : FSWritableFileOwnerWrapper(std::move(real)), disk_(disk) {}
    using FSWritableFileOwnerWrapper::Append;
    IOStatus Append(const rocksdb::Slice& data, const rocksdb::IOOptions& options, Context context) override {
      return disk_.manifest_writes_left-- > 0 ? target()->Append(data, options, context) : disk_.manifest_error;
    }

   private:
    RefusingDisk& disk_;
  };

  IOStatus refuse(const char* cause) {
    ++refusals;
    return IOStatus::IOError(cause);
  }

  const char* Name() const override { return "RefusingDisk"; }
  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options, File* file,
                           Context context) override {
    if (fails_merges && path.find("/db/") != std::string::npos) return refuse("Too many open files");
    IOStatus status = target()->NewWritableFile(path, options, file, context);
    if (status.ok() && path.find("MANIFEST") != std::string::npos)
      *file = std::make_unique<Manifest>(std::move(*file), *this);
    return status;
  }
  // Also for root, whom permissions do not stop.
  IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options, File* file,
                              Context context) override {
    using std::filesystem::perms;
    if ((std::filesystem::status(path).permissions() & perms::owner_write) == perms::none)
      return refuse("Permission denied");
    return target()->ReopenWritableFile(path, options, file, context);
  }
  IOStatus LinkFile(const std::string& from, const std::string& to, const rocksdb::IOOptions& options,
                    Context context) override {
    return has_links ? target()->LinkFile(from, to, options, context) : refuse("Operation not permitted");
  }
};

/// A database, and for each of its views what a plain map says that it holds.
class Twin {
 public:
  explicit Twin(uint64_t cache_bytes, bool direct_io = false, std::shared_ptr<rocksdb::FileSystem> disk = nullptr)
      : database({.data_dir = folder_ / "data", .direct_io = direct_io, .file_system = std::move(disk)}, cache_bytes) {
    rocksdb::SetPerfLevel(rocksdb::kEnableCount);
  }

  /// So few tags that many keys, and a key's versions, share a prefix across the ends of blocks.
  std::vector<RowId> draw_ids(size_t count) {
    std::set<RowId> ids;
    while (ids.size() < count) {
      const uint64_t key = random_.below(20'000);
      ids.insert({key, static_cast<uint32_t>(mix64(key % 1500)), static_cast<uint16_t>(key % 500 == 0),
                  static_cast<uint16_t>(key % 3)});
    }
    return {ids.begin(), ids.end()};
  }

  void write(size_t count) {
    RecordBatch batch;
    ++step_;
    for (const RowId& id : draw_ids(count)) {
      const std::string floats(id.table == 1 ? 20'000 : id.key % 40 * 4, static_cast<char>(step_));
      batch.add({id, step_, 0, floats});
      rows_[id] = step_;
    }
    database.append(batch);
    commit();
  }

  void erase(ShardId shard) {
    database.erase(std::vector{shard});
    std::erase_if(rows_, [shard](const auto& row) { return row.first.shard == shard; });
    commit();
  }

  /// Returns whether RocksDB was asked.
  bool check_views() {
    rocksdb::get_perf_context()->Reset();
    for (const auto& [view, rows] : views_) {
      const std::vector<RowId> ids = draw_ids(1000);
      const RecordBatch found = database.read(view, ids);
      std::map<RowId, uint64_t> expected;
      std::map<RowId, uint64_t> read;
      for (const RowId& id : ids) {
        if (const auto row = rows.find(id); row != rows.end()) expected.insert(*row);
      }
      for (size_t index = 0; index < found.size(); ++index) {
        const Record record = decode_record(found.id(index), found.value(index));
        EXPECT_EQ(record.floats.size(), record.id.table == 1 ? 20'000 : record.id.key % 40 * 4);
        EXPECT_EQ(record.floats.find_first_not_of(static_cast<char>(record.seen)), std::string_view::npos);
        read[record.id] = record.seen;
      }
      EXPECT_TRUE(read == expected) << "after step " << step_;
    }
    return rocksdb::get_perf_context()->multiget_read_bytes > 0;
  }

  std::vector<std::string> files() const {
    std::vector<std::string> paths;
    for (const auto& file : std::filesystem::directory_iterator(folder_ / "data/rows/db")) {
      if (file.path().extension() == ".sst") paths.push_back(file.path());
    }
    return paths;
  }

  /// RocksDB may delete the inputs of a merge after it has reported the merge as done.
  bool is_left_with_one_file() const {
    return testing::comes_true([this] { return files().size() == 1; });
  }

 private:
  void commit() {
    if (views_.size() == 4) views_.erase(views_.begin() + static_cast<ptrdiff_t>(random_.below(4)));
    views_.emplace_back(database.commit(), rows_);
  }

  TemporaryFolder folder_;

 public:
  Database database;

 private:
  Random random_{1};
  uint64_t step_ = 0;
  std::map<RowId, uint64_t> rows_;
  std::vector<std::pair<View, std::map<RowId, uint64_t>>> views_;
};

TEST(Database, ChartsGiveEachViewItsOwnVersionsThroughCompactions) {
  constexpr size_t kWrites = 40;
  Twin twin(16 * kMiB);
  size_t charted = 0;
  for (size_t write = 0; write < kWrites; ++write) {
    twin.write(write % 4 == 0 ? 10'000 : 1 + write * 50);
    charted += twin.check_views() ? 0 : 1;
  }
  EXPECT_GT(charted, kWrites / 2);
  EXPECT_LT(twin.files().size(), kWrites) << "nothing was merged";
}

TEST(Database, ChartsWorkWithDirectIo) {
  Twin twin(16 * kMiB, true);
  twin.write(10'000);
  EXPECT_FALSE(twin.check_views());
}

TEST(Database, FiltersGoFirstAndThenTheChartsWhenMemoryIsShort) {
  Twin twin(32 * kKiB);
  twin.write(5000);
  EXPECT_FALSE(twin.check_views());
  twin.write(19'000);  // Its filter alone would take 24 KiB.
  EXPECT_FALSE(twin.check_views());
  EXPECT_LE(twin.database.memory_bytes(), 32 * kKiB);
  for (int write = 0; write < 4; ++write) twin.write(19'000);
  EXPECT_TRUE(twin.check_views());
}

TEST(Database, RocksDbAnswersWhileARangeIsDeleted) {
  Twin twin(16 * kMiB);
  twin.write(10'000);
  EXPECT_FALSE(twin.check_views());
  twin.erase(1);
  EXPECT_TRUE(twin.check_views());
  for (int write = 0; write < 12; ++write) {
    twin.write(10'000);
    twin.check_views();
  }
}

TEST(Database, ADamagedBlockIsAnErrorBeforeAndAfterItIsCharted) {
  for (const bool charted : {false, true}) {
    Twin twin(16 * kMiB);
    twin.write(2000);
    if (charted) twin.check_views();
    const std::string path = twin.files().at(0);
    std::fstream(path, std::ios::in | std::ios::out).seekp(100).put('\x55');
    const View view = twin.database.commit();
    EXPECT_THAT(testing::error_message([&] { twin.database.read(view, twin.draw_ids(20'000)); }),
                HasSubstr(std::filesystem::path(path).filename()));
  }
}

TEST(Database, GoesOnAfterAnIoErrorInAMerge) {
  const auto disk = std::make_shared<RefusingDisk>();
  Twin twin(16 * kMiB, false, disk);
  twin.write(1000);
  twin.write(1000);
  disk->fails_merges = true;
  EXPECT_THAT(testing::error_message([&] { twin.database.compact(); }), HasSubstr("Too many open files"));
  disk->fails_merges = false;
  twin.write(1000);
  twin.database.compact();
  EXPECT_TRUE(twin.is_left_with_one_file());
  twin.check_views();
}

TEST(Database, GoesOnAfterAnIoErrorInItsManifest) {
  for (const auto& error : {rocksdb::IOStatus::NoSpace(), rocksdb::IOStatus::IOError("the disk's quota is used up")}) {
    const auto disk = std::make_shared<RefusingDisk>();
    disk->manifest_error = error;
    Twin twin(16 * kMiB, false, disk);
    twin.write(1000);
    disk->manifest_writes_left = 1;  // Adding a file takes two, and RocksDB minds only the second.
    for (int attempt = 0; attempt < 2; ++attempt)
      EXPECT_THAT(testing::error_message([&] { twin.write(1000); }), HasSubstr("the disk"));
    disk->manifest_writes_left = INT_MAX;
    twin.write(20'000);  // Every row, so also those that only the map has had since the failures.
    twin.check_views();
    twin.database.compact();
    EXPECT_TRUE(twin.is_left_with_one_file()) << "merged files are still deleted";
    EXPECT_EQ(twin.database.capture()->sorted_files.size(), 1U);
  }
}

TEST(Database, WorksOnAFileSystemWithoutHardLinks) {
  const auto disk = std::make_shared<RefusingDisk>();
  disk->has_links = false;
  Twin twin(16 * kMiB, false, disk);
  twin.write(1000);
  twin.write(1000);
  twin.check_views();
  EXPECT_EQ(twin.database.capture()->sorted_files.size(), 2U);
  EXPECT_EQ(disk->refusals, 4);
}

// A checkpoint's files are links to these, so making a checkpoint read-only does this too.
TEST(Database, CopiesFilesThatHaveBeenMadeReadOnly) {
  const auto disk = std::make_shared<RefusingDisk>();
  Twin twin(16 * kMiB, false, disk);
  twin.write(1000);
  std::filesystem::permissions(twin.files().at(0), std::filesystem::perms::owner_read);
  const auto capture = twin.database.capture();
  EXPECT_EQ(disk->refusals, 1);
  const StoredFile& file = capture->sorted_files.at(0);
  EXPECT_NO_THROW(check_file(capture->folder + "/" + file.name, file));
  twin.check_views();
}

}  // namespace
}  // namespace cistern::ps
