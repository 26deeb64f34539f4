#include "ps/store/disk/rocksdb_setup.h"

#include <rocksdb/file_checksum.h>
#include <rocksdb/file_system.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <utility>

#include "common/base/units.h"
#include "ps/store/disk/block.h"
#include "ps/store/disk/durable_files.h"

namespace cistern::ps {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

class SilentLogger : public rocksdb::Logger {
 public:
  SilentLogger() : Logger(rocksdb::NUM_INFO_LOG_LEVELS) {}
  using Logger::Logv;
  void Logv(const char*, va_list) override {}
};

class ChecksumGenerator : public rocksdb::FileChecksumGenerator {
 public:
  void Update(const char* data, size_t size) override { checksum_.add({data, size}); }
  void Finalize() override {}
  std::string GetChecksum() const override {
    const uint64_t value = checksum_.value();
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  const char* Name() const override { return "XXH3"; }

 private:
  Checksum checksum_;
};

class ChecksumFactory : public rocksdb::FileChecksumGenFactory {
 public:
  std::unique_ptr<rocksdb::FileChecksumGenerator> CreateFileChecksumGenerator(
      const rocksdb::FileChecksumGenContext&) override {
    return std::make_unique<ChecksumGenerator>();
  }
  const char* Name() const override { return "XXH3"; }
};

class UnsyncedFile : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;
  IOStatus Sync(const IOOptions&, IODebugContext*) override { return {}; }
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return {}; }
};

class UnsyncedFolder : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions&, IODebugContext*) override { return {}; }
  IOStatus Close(const IOOptions&, IODebugContext*) override { return {}; }
};

class UnsyncedFileSystem : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;
  using File = std::unique_ptr<rocksdb::FSWritableFile>;

  const char* Name() const override { return "UnsyncedFileSystem"; }
  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options, File* file,
                           IODebugContext* context) override {
    return wrap(target()->NewWritableFile(path, options, file, context), file);
  }
  IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options, File* file,
                              IODebugContext* context) override {
    return wrap(target()->ReopenWritableFile(path, options, file, context), file);
  }
  IOStatus NewDirectory(const std::string&, const IOOptions&, std::unique_ptr<rocksdb::FSDirectory>* folder,
                        IODebugContext*) override {
    *folder = std::make_unique<UnsyncedFolder>();
    return {};
  }
  // Only this status makes RocksDB copy instead, but a file system without hard links answers EPERM or ENOSYS.
  IOStatus LinkFile(const std::string& from, const std::string& to, const IOOptions& options,
                    IODebugContext* context) override {
    return target()->LinkFile(from, to, options, context).ok() ? IOStatus() : IOStatus::NotSupported();
  }

 private:
  static IOStatus wrap(IOStatus opened, File* file) {
    if (opened.ok()) *file = std::make_unique<UnsyncedFile>(std::move(*file));
    return opened;
  }
};

}  // namespace

rocksdb::Options row_options(const std::shared_ptr<rocksdb::Cache>& cache) {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;  // Fixed, so that a checkpoint opens under other builds.
  table.checksum = rocksdb::kXXH3;
  table.block_cache = cache;
  table.block_restart_interval = kBlockRestartInterval;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // In small pieces that the cache can drop, so that their memory does not grow with the tables.
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.metadata_block_size = 32 * kKiB;  // Large enough for the sorted keys of one read to share a piece.
  table.index_block_restart_interval = 8;
  table.cache_index_and_filter_blocks = true;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.file_checksum_gen_factory = std::make_shared<ChecksumFactory>();
  // Each write-back spans every key. Merging runs of like size leaves the big old files, which checkpoints share.
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.compaction_options_universal.max_size_amplification_percent = 100;
  options.compaction_options_universal.size_ratio = 20;
  options.compaction_options_universal.min_merge_width = 3;
  options.level0_file_num_compaction_trigger = 8;
  options.level0_slowdown_writes_trigger = options.level0_stop_writes_trigger = 1000;
  options.target_file_size_base = 256 * kMiB;
  options.compaction_readahead_size = 256 * kKiB;
  options.max_manifest_file_size = 256 * kKiB;
  options.max_open_files = 512;
  options.max_file_opening_threads = 1;
  options.bytes_per_sync = kMiB;  // Left to itself, the kernel writes in bursts that hold up requests.
  options.allow_fallocate = false;
  options.db_host_id = "";
  options.info_log = std::make_shared<SilentLogger>();
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  return options;
}

std::unique_ptr<rocksdb::DB> open_database(const rocksdb::Options& options, const std::string& folder, bool read_only) {
#if ROCKSDB_MAJOR >= 11
  std::unique_ptr<rocksdb::DB> db;
#else
  rocksdb::DB* db = nullptr;
#endif
  require(read_only ? rocksdb::DB::OpenForReadOnly(options, folder, &db) : rocksdb::DB::Open(options, folder, &db),
          "open the database in", folder);
  return std::unique_ptr<rocksdb::DB>{std::exchange(db, nullptr)};
}

std::shared_ptr<rocksdb::FileSystem> without_syncs(const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  return std::make_shared<UnsyncedFileSystem>(file_system ? file_system : rocksdb::FileSystem::Default());
}

}  // namespace cistern::ps
