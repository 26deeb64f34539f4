#include "ps/store/disk/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/compaction_filter.h>
#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/perf_context.h>
#include <rocksdb/perf_level.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/priority.h"
#include "ps/store/disk/atlas.h"
#include "ps/store/disk/rocksdb_setup.h"

namespace cistern::ps {
namespace {

constexpr uint64_t kMaxWaitingFiles = 20;  // Each one costs a read that misses another filter.
constexpr auto kMaxCompactionWait = std::chrono::minutes(30);

rocksdb::Slice slice_of(const DiskKey& key) { return {key.data(), key.size()}; }

DiskKey first_key(ShardId shard, uint32_t tag = 0) {
  return encode_key({.tag = tag, .shard = static_cast<uint16_t>(shard)});
}

// Visits a shard's records in order, from `tag` on, until `visit` returns false. Returns whether it saw them all.
bool scan_shard(rocksdb::DB& db, const View& view, ShardId shard, uint32_t tag,
                const std::function<bool(const Record&)>& visit) {
  const DiskKey end = first_key(shard + 1);
  const rocksdb::Slice bound = slice_of(end);
  rocksdb::ReadOptions options;
  options.snapshot = view.get();
  options.iterate_upper_bound = &bound;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> row(db.NewIterator(options));
  for (row->Seek(slice_of(first_key(shard, tag))); row->Valid(); row->Next()) {
    if (!visit(decode_record(decode_key(row->key().ToStringView()), row->value().ToStringView()))) return false;
  }
  require(row->status(), "read rows from", db.GetName());
  return true;
}

// Says when a reader should fill the cache: only for a while after it has had to read an index or a filter. Blocks of
// rows are hardly ever needed twice, and RocksDB cannot be told to cache the one kind without the other.
class CacheFilling {
 public:
  CacheFilling() { rocksdb::SetPerfLevel(rocksdb::kEnableCount); }

  bool is_due() {
    constexpr int kReadsAfterAMiss = 4;
    const uint64_t misses = counts_.index_block_read_count + counts_.filter_block_read_count;
    if (std::exchange(misses_, misses) != misses) reads_left_ = kReadsAfterAMiss;
    if (reads_left_ == 0) return false;
    --reads_left_;
    return true;
  }

 private:
  const rocksdb::PerfContext& counts_ = *rocksdb::get_perf_context();  // This thread's.
  uint64_t misses_ = 0;
  int reads_left_ = 0;
};

/// The rows that compaction may drop.
struct Waste {
  std::shared_ptr<const std::vector<uint64_t>> horizons;
  std::vector<TableId> tables;
};

class WasteFilter : public rocksdb::CompactionFilter {
 public:
  WasteFilter(Waste waste, size_t shard_count) : waste_(std::move(waste)), shard_count_(shard_count) {}

  bool Filter(int, const rocksdb::Slice& key, const rocksdb::Slice& value, std::string*, bool*) const override {
    const Record record = decode_record(decode_key(key.ToStringView()), value.ToStringView());
    const size_t place = record.id.table * shard_count_ + record.id.shard;
    if (std::ranges::binary_search(waste_.tables, TableId{record.id.table})) return true;
    return waste_.horizons && place < waste_.horizons->size() && record.seen < (*waste_.horizons)[place];
  }
  const char* Name() const override { return "WasteFilter"; }

 private:
  const Waste waste_;
  const size_t shard_count_;
};

class WasteFilters : public rocksdb::CompactionFilterFactory {
 public:
  explicit WasteFilters(size_t shard_count) : shard_count_(shard_count) {}

  template <typename Field>
  void set(Field Waste::*field, std::type_identity_t<Field> value) {
    const std::lock_guard lock(mutex_);
    waste_.*field = std::move(value);
  }
  std::unique_ptr<rocksdb::CompactionFilter> CreateCompactionFilter(
      const rocksdb::CompactionFilter::Context&) override {
    const std::lock_guard lock(mutex_);
    if (!waste_.horizons && waste_.tables.empty()) return nullptr;
    return std::make_unique<WasteFilter>(waste_, shard_count_);
  }
  const char* Name() const override { return "WasteFilters"; }

 private:
  const size_t shard_count_;
  std::mutex mutex_;
  Waste waste_;
};

class YieldingMerges : public rocksdb::EventListener {
  void OnCompactionBegin(rocksdb::DB*, const rocksdb::CompactionJobInfo&) override { give_way_to_requests(); }
};

// An I/O error that may pass, as from a quota, would stop RocksDB for good: most count as fatal, and after recovering
// from the others, version 7 ingests under file number 0. They need not stop a database that is never opened again:
// a failed merge is tried again, a failed manifest is replaced, and the call that failed still says so.
struct PassingErrors : rocksdb::EventListener {
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    const rocksdb::Status::Severity severity = error->severity();
    if (!error->IsIOError() || (severity != rocksdb::Status::kHardError && severity != rocksdb::Status::kFatalError))
      return;
    if (reason == rocksdb::BackgroundErrorReason::kManifestWrite) ++deletion_bans;
    *error = {};
  }

  std::atomic<int> deletion_bans = 0;  ///< RocksDB stops deleting files each time that it cannot write its manifest.
};

// Keeps the sizes of the live files at hand.
class Survey : public rocksdb::EventListener {
 public:
  void follow(rocksdb::DB& db) {
    constexpr uint64_t kNegligibleBytes = 16 * kMiB;
    const std::lock_guard lock(mutex_);
    std::vector<rocksdb::LiveFileMetaData> live;
    db.GetLiveFilesMetaData(&live);
    // A run is a file of level 0 or a whole other level. They are listed from the newest to the oldest.
    uint64_t all = 0;
    uint64_t oldest_run = 0;
    for (int level = 0; const rocksdb::LiveFileMetaData& file : live) {
      if (std::exchange(level, file.level) != file.level || level == 0) oldest_run = 0;
      oldest_run += file.size;
      all += file.size;
    }
    bytes = all;
    is_top_heavy = all > 2 * oldest_run + kNegligibleBytes &&
                   std::ranges::none_of(live, &rocksdb::LiveFileMetaData::being_compacted);
  }

  void OnCompactionBegin(rocksdb::DB*, const rocksdb::CompactionJobInfo&) override { is_top_heavy = false; }
  void OnCompactionCompleted(rocksdb::DB* db, const rocksdb::CompactionJobInfo& info) override {
    if (info.status.ok()) follow(*db);
  }

  std::atomic<uint64_t> bytes = 0;
  std::atomic<bool> is_top_heavy = false;

 private:
  std::mutex mutex_;
};

void remove_quietly(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

Capture::~Capture() { remove_quietly(folder); }

struct Database::State {
  std::string data_dir;
  bool direct_io = false;
  std::optional<TemporaryFolder> temporary;
  std::string folder;
  std::shared_ptr<rocksdb::Cache> cache;
  std::shared_ptr<WasteFilters> filters;
  std::shared_ptr<rocksdb::FileSystem> file_system;
  std::shared_ptr<Atlas> atlas;
  std::shared_ptr<PassingErrors> errors = std::make_shared<PassingErrors>();
  std::shared_ptr<Survey> survey = std::make_shared<Survey>();
  std::unique_ptr<rocksdb::Env> env;
  rocksdb::Options options;
  std::unique_ptr<rocksdb::DB> db;
  std::atomic<bool> is_open = false;
  std::unique_ptr<rocksdb::SstFileWriter> writer;
  uint64_t captures = 0;
  std::atomic<bool> waiting = false;
  std::atomic<bool> closing = false;

  std::string next_file() const { return folder + "/next.sst"; }

  uint64_t property(const std::string& name) const {
    uint64_t value = 0;
    db->GetIntProperty(name, &value);
    return value;
  }

  void make_folder() {
    if (data_dir.empty()) data_dir = temporary.emplace().path();
    folder = data_dir + "/rows";
    remove_quietly(folder);  // What a killed server left.
    DurableFiles(file_system).create_folder(folder + "/db");
  }

  void open() {
    if (db) return;
    make_folder();
    open_folder();
  }

  void open_folder() {
    env = rocksdb::NewCompositeEnv(file_system);
    options = row_options(cache);
    options.env = env.get();
    options.create_if_missing = true;
    options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = direct_io;
    options.compaction_filter_factory = filters;
    options.listeners = {atlas, std::make_shared<YieldingMerges>(), errors, survey};
    db = open_database(options, folder + "/db", false);
    is_open = true;
  }

  void wait_for_compaction() {
    const auto behind = [&] {
      std::string files;
      db->GetProperty(rocksdb::DB::Properties::kNumFilesAtLevelPrefix + "0", &files);
      return std::stoull(files) >= kMaxWaitingFiles && (property(rocksdb::DB::Properties::kNumRunningCompactions) > 0 ||
                                                        property(rocksdb::DB::Properties::kBackgroundErrors) == 0);
    };
    for (const Time deadline = Clock::now() + kMaxCompactionWait; behind() && !closing && Clock::now() < deadline;) {
      waiting = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    waiting = false;
  }

  std::unique_ptr<rocksdb::SstFileWriter> start_file(const std::string& path) const {
    remove_quietly(path);
    rocksdb::EnvOptions file_options(options);
    file_options.use_direct_writes = direct_io;
    auto file = std::make_unique<rocksdb::SstFileWriter>(file_options, options, nullptr, false);
    require(file->Open(path), "create", path);
    return file;
  }

  void ingest(std::unique_ptr<rocksdb::SstFileWriter> written, const std::string& path) {
    rocksdb::ExternalSstFileInfo info;
    require(written->Finish(&info), "write", path);
    written.reset();
    rocksdb::IngestExternalFileArg file{.column_family = db->DefaultColumnFamily(),
                                        .external_files = {path},
                                        .files_checksums = {info.file_checksum},
                                        .files_checksum_func_names = {info.file_checksum_func_name}};
    file.options.move_files = true;
    file.options.write_global_seqno = false;  // That would change the file after its checksum was taken.
    file.options.verify_file_checksum = false;
    wait_for_compaction();
    // While a snapshot is held, a file gets a sequence number above 0. Before RocksDB 9.10, a compaction loses
    // the rows numbered 0 if a snapshot has that number too.
    const rocksdb::ManagedSnapshot numbered(db.get());
    require(db->IngestExternalFiles({file}), "add rows to", folder);
    for (int bans = errors->deletion_bans.exchange(0); bans > 0; --bans)
      db->EnableFileDeletions().PermitUncheckedError();
    atlas->follow(*db);
  }
};

Database::Database(const StoreOptions& options, uint64_t cache_bytes) : state_(std::make_unique<State>()) {
  state_->data_dir = options.data_dir;
  state_->direct_io = options.direct_io;
  // Most of the cache is kept for indexes and filters: rows that are worth keeping are in memory already.
  state_->cache = rocksdb::NewLRUCache(cache_bytes, cache_bytes < 64 * kMiB ? 2 : 4, false, 0.95);
  state_->filters = std::make_shared<WasteFilters>(options.shard_count);
  state_->file_system = without_syncs(options.file_system);
  state_->atlas = std::make_shared<Atlas>(state_->file_system, state_->cache, options.direct_io);
}

Database::~Database() {
  state_->writer.reset();
  state_->db.reset();
  if (!state_->folder.empty()) remove_quietly(state_->folder);
}

View Database::start_as(const std::string& part_folder, const std::vector<StoredFile>& files) {
  state_->make_folder();
  const DurableFiles disk(state_->file_system);
  for (const StoredFile& file : files) {
    const std::string from = fmt::format("{}/{}", part_folder, file.name);
    const std::string to = fmt::format("{}/db/{}", state_->folder, file.name);
    if (!file.name.ends_with(".sst") || !disk.link(from, to)) disk.copy(from, to, file);
  }
  state_->open_folder();
  state_->atlas->start(*state_->db);
  return commit();
}

void Database::append(RecordBatch& batch) {
  State& state = *state_;
  if (batch.size() == 0) return;
  state.open();
  const std::string path = state.next_file();
  if (!state.writer) state.writer = state.start_file(path);
  batch.sort();
  for (size_t index = 0; index < batch.size(); ++index) {
    require(state.writer->Put(slice_of(encode_key(batch.id(index))), batch.value(index)), "write", path);
  }
}

void Database::erase(std::span<const ShardId> shards) {
  State& state = *state_;
  if (!state.db) return;
  const std::string path = state.folder + "/erased.sst";
  std::unique_ptr<rocksdb::SstFileWriter> file;
  for (const ShardId shard : shards) {
    if (scan_shard(*state.db, nullptr, shard, 0, [](const Record&) { return false; })) continue;
    if (!file) file = state.start_file(path);
    require(file->DeleteRange(slice_of(first_key(shard)), slice_of(first_key(shard + 1))), "write", path);
  }
  if (file) state.ingest(std::move(file), path);
}

View Database::commit() {
  State& state = *state_;
  state.open();
  if (state.writer) state.ingest(std::move(state.writer), state.next_file());
  state.survey->follow(*state.db);
  return {state.db->GetSnapshot(), [db = state.db.get()](const rocksdb::Snapshot* view) { db->ReleaseSnapshot(view); }};
}

void Database::abandon() {
  state_->writer.reset();
  if (state_->db) remove_quietly(state_->next_file());
}

std::shared_ptr<const Capture> Database::capture() {
  State& state = *state_;
  const DurableFiles files(state.file_system);
  auto capture = std::make_shared<Capture>();
  capture->folder = fmt::format("{}/pin-{}", state.folder, ++state.captures);
  files.create_folder(capture->folder);

  require(state.db->DisableFileDeletions(), "hold the files of", state.folder);
  const auto allow_deletions = [](rocksdb::DB* db) { db->EnableFileDeletions().PermitUncheckedError(); };
  const std::unique_ptr<rocksdb::DB, decltype(allow_deletions)> hold(state.db.get());
  std::vector<rocksdb::LiveFileStorageInfo> live;
  require(state.db->GetLiveFilesStorageInfo({.include_checksum_info = true, .wal_size_for_flush = UINT64_MAX}, &live),
          "list the files of", state.folder);
  for (const rocksdb::LiveFileStorageInfo& info : live) {
    const std::string& name = info.relative_filename;
    const std::string path = info.directory + "/" + name;
    if (info.file_type == rocksdb::kCurrentFile) {
      capture->small_files[name] = info.replacement_contents;
    } else if (info.file_type == rocksdb::kDescriptorFile) {
      capture->small_files[name] = read_file(path, kGiB).substr(0, info.size);
    } else if (info.file_type == rocksdb::kTableFile) {
      StoredFile& file = capture->sorted_files.emplace_back(StoredFile{name, info.size});
      if (info.file_checksum.size() != sizeof file.checksum) throw Error("RocksDB has no checksum for {}", path);
      std::memcpy(&file.checksum, info.file_checksum.data(), sizeof file.checksum);
      const std::string held = fmt::format("{}/{}", capture->folder, name);
      if (!files.link(path, held)) files.copy(path, held, file);
    }
  }
  return capture;
}

void Database::expire(std::vector<uint64_t> horizons) {
  state_->filters->set(&Waste::horizons,
                       horizons.empty() ? nullptr : std::make_shared<const std::vector<uint64_t>>(std::move(horizons)));
}

void Database::condemn(std::vector<TableId> tables) { state_->filters->set(&Waste::tables, std::move(tables)); }

void Database::compact() {
  State& state = *state_;
  if (!state.is_open) return;
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.allow_write_stall = true;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForce;
  options.canceled = &state.closing;
  require(state.db->CompactRange(options, nullptr, nullptr), "merge the files of", state.folder);
}

RecordBatch Database::read(const View& view, std::span<const RowId> ids) const {
  state_->atlas->start(*state_->db);
  if (auto found = state_->atlas->read(view->GetSequenceNumber(), ids)) return std::move(*found);

  constexpr size_t kGroup = 32;  // What RocksDB looks up together. Each value found pins its block.
  rocksdb::ReadOptions options;
  options.snapshot = view.get();
  thread_local CacheFilling filling;
  RecordBatch found;
  std::array<DiskKey, kGroup> keys;
  std::array<rocksdb::Slice, kGroup> slices;
  std::array<rocksdb::PinnableSlice, kGroup> values;
  std::array<rocksdb::Status, kGroup> statuses;
  for (size_t first = 0; first < ids.size(); first += kGroup) {
    const size_t count = std::min(kGroup, ids.size() - first);
    for (size_t index = 0; index < count; ++index)
      slices[index] = slice_of(keys[index] = encode_key(ids[first + index]));
    options.fill_cache = filling.is_due();
    state_->db->MultiGet(options, state_->db->DefaultColumnFamily(), count, slices.data(), values.data(),
                         statuses.data(), true);
    for (size_t index = 0; index < count; ++index) {
      if (statuses[index].IsNotFound()) continue;
      require(statuses[index], "read rows from", state_->folder);
      found.add(decode_record(ids[first + index], values[index].ToStringView()));
      values[index].Reset();
    }
  }
  return found;
}

uint64_t Database::scan(const View& view, ShardId shard, uint32_t tag, RecordBatch& batch) const {
  uint64_t next = tag;
  const bool ended = scan_shard(*state_->db, view, shard, tag, [&](const Record& record) {
    if (record.id.tag >= next && batch.bytes() >= RecordBatch::kFullBytes) return false;
    batch.add(record);
    next = record.id.tag + uint64_t{1};
    return true;
  });
  return ended ? uint64_t{1} << 32 : next;
}

bool Database::waits_for_compaction() const { return state_->waiting; }

void Database::stop_waiting() { state_->closing = true; }

uint64_t Database::memory_bytes() const { return state_->cache->GetUsage() + state_->atlas->memory_bytes(); }

uint64_t Database::disk_bytes() const { return state_->survey->bytes; }

bool Database::wants_compacting() const { return state_->survey->is_top_heavy; }

struct PartReader::State {
  std::unique_ptr<rocksdb::DB> db;
};

PartReader::PartReader(const std::string& folder) : state_(std::make_unique<State>()) {
  const rocksdb::Options options = row_options(rocksdb::NewLRUCache(4 * kMiB, 0));
  state_->db = open_database(options, folder, true);
}

PartReader::~PartReader() = default;

bool PartReader::scan(ShardId shard, const std::function<bool(const Record&)>& visit) const {
  return scan_shard(*state_->db, nullptr, shard, 0, visit);
}

}  // namespace cistern::ps
