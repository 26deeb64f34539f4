// Times a store alone, with rows of 16 floats under Adagrad. docs/storage.md has the figures.
// Usage: store_bench rows MILLIONS...               bytes per row, and time per key in memory
//        store_bench pins MILLIONS                  the longest push beside pins, and the size of checkpoints
//        store_bench tiny                           a job of 100 small tables, from start to exit
//        store_bench fill PRESET FOLDER             writes a checkpoint of ten times the budget, for those below
//        store_bench tier PRESET FOLDER [direct]    steps of `light` or `reference` under a budget of 256 MiB
//        store_bench plain PRESET FOLDER [direct]   the same steps, each row read from and written to RocksDB
#include <rocksdb/cache.h>
#include <rocksdb/db.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <semaphore>
#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/thread_pool.h"
#include "ps/store/checkpoint.h"
#include "ps/store/disk/durable_files.h"
#include "ps/store/disk/rocksdb_setup.h"
#include "ps/store/store.h"
#include "ps/store/table.h"

namespace cistern::ps {
namespace {

constexpr uint32_t kDim = 16;
constexpr uint32_t kShards = 64;
constexpr uint64_t kPayloadBytes = sizeof(float) * 2 * kDim;
constexpr uint64_t kBudget = 256 * kMiB;
constexpr uint64_t kFilledRows = 10 * kBudget / kPayloadBytes;

struct Shape {
  uint32_t tables;
  uint32_t batch_size;
  uint64_t rows;
  int warm_steps = 0;
  int timed_steps = 0;

  uint64_t rows_per_table() const { return divide_up(rows, tables); }
};

Shape light(uint64_t rows) { return {26, 4096, rows, 120, 80}; }

Shape preset(const std::string& name) {
  if (name == "light") return light(kFilledRows);
  if (name == "reference") return {91, 12000, kFilledRows, 12, 12};
  throw BadInput("unknown preset {}; use light or reference", name);
}

TableSpec table_spec(TableId table) { return {fmt::format("s{}", table), kDim, 0, {0, 0.01}, {.type = "adagrad"}}; }

struct Batch {
  std::vector<Segment> segments;
  std::vector<Key> keys;

  KeyList list() const { return {segments, keys}; }
};

/// A step's distinct keys: Zipf with the exponent 1.05, or uniform.
Batch draw(const Shape& shape, bool zipf, Random& random) {
  constexpr double kPower = 1 - 1.05;
  const double tail = std::pow(shape.rows_per_table(), kPower);
  Batch batch;
  for (TableId table = 0; table < shape.tables; ++table) {
    std::vector<Key> keys(shape.batch_size);
    for (Key& key : keys) {
      key = zipf ? static_cast<Key>(std::pow(1 - random.uniform() * (1 - tail), 1 / kPower)) - 1
                 : random.below(shape.rows_per_table());
    }
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    random.shuffle(std::span(keys));
    batch.segments.push_back({table, static_cast<uint32_t>(keys.size())});
    batch.keys.insert(batch.keys.end(), keys.begin(), keys.end());
  }
  return batch;
}

template <typename Work>
double seconds_of(Work work) {
  const Time start = Clock::now();
  work();
  return to_seconds(Clock::now() - start);
}

/// Leaves out the time that other programs take.
template <typename Work>
double processor_seconds_of(Work work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double thread_seconds() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

uint64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != field;) {
  }
  status >> kibibytes;
  return kibibytes * kKiB;
}

class Server {
 public:
  Server(const Shape& shape, uint64_t budget, const std::string& parent = "", bool direct_io = false)
      : folder(parent),
        shape_(shape),
        store({kShards, shards_, 1, 1, budget, folder / "data", direct_io, [this] { wakes_.release(); }}) {
    for (TableId table = 0; table < shape.tables; ++table) store.declare(table_spec(table));
  }

  void pull(const Batch& batch, std::optional<SnapshotId> snapshot = {}) {
    values_.resize(batch.keys.size() * kDim);
    if (snapshot)
      store.read(*snapshot, batch.list(), values_);
    else
      store.read(batch.list(), values_);
  }

  void push(const Batch& batch) {
    if (gradients_.size() < batch.keys.size() * kDim) gradients_.resize(batch.keys.size() * kDim, 0.01F);
    store.apply({batch.list(), std::span(gradients_).first(batch.keys.size() * kDim)}, shards_);
  }

  /// Pushes to the rows of each table from `first` to `end`.
  void push_range(uint64_t first, uint64_t end) {
    for (; first < end; first += 2048) {
      Batch batch;
      const auto count = static_cast<uint32_t>(std::min<uint64_t>(2048, end - first));
      for (TableId table = 0; table < shape_.tables; ++table) {
        batch.segments.push_back({table, count});
        for (Key key = first; key < first + count; ++key) batch.keys.push_back(key);
      }
      push(batch);
    }
  }
  void push_all() { push_range(0, shape_.rows_per_table()); }

  CheckpointOutcome checkpoint(const std::string& path) {
    store.pin(0);
    store.start_checkpoint(0, path + "/part");
    std::optional<CheckpointOutcome> outcome;
    while (!(outcome = store.poll())) wakes_.try_acquire_for(std::chrono::seconds(1));
    if (!outcome->error.empty()) throw Error("{}", outcome->error);
    store.release(0);
    const Manifest manifest{.shard_count = kShards, .tables = store.tables(), .parts = {"part"}};
    commit_checkpoint(path, manifest);
    return *outcome;
  }

  const TemporaryFolder folder;

 private:
  const Shape shape_;
  const std::vector<ShardId> shards_ = [] {
    std::vector<ShardId> all(kShards);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }();
  std::counting_semaphore<> wakes_{0};
  std::vector<float> values_;
  std::vector<float> gradients_;

 public:
  Store store;
};

/// The stores take turns, so that a change in the machine's speed falls on all of them.
void bench_rows(std::span<const std::string> millions) {
  struct Sized {
    Shape shape;
    std::unique_ptr<Server> server;
    std::vector<double> pulls, pushes;
  };
  std::vector<Sized> stores;
  for (const std::string& size : millions) {
    const uint64_t before = status_bytes("VmRSS:");
    const Shape shape = light(std::stod(size) * 1e6);
    stores.push_back({shape, std::make_unique<Server>(shape, 64 * kGiB)});
    stores.back().server->push_all();
    fmt::print("{} rows: {:.1f} resident bytes per row\n", shape.rows,
               static_cast<double>(status_bytes("VmRSS:") - before) / shape.rows);
  }
  constexpr int kTurns = 10;
  constexpr int kStepsPerTurn = 10;  // Enough for a small store to have the processor's caches to itself.
  Random random(1);
  for (const bool zipf : {false, true}) {
    for (int step = 0; step < kTurns * kStepsPerTurn * std::ssize(stores); ++step) {
      Sized& store = stores[step / kStepsPerTurn % stores.size()];
      // Different keys, so that the push does not find its rows in the processor's cache.
      const Batch pulled = draw(store.shape, zipf, random), pushed = draw(store.shape, zipf, random);
      store.pulls.push_back(processor_seconds_of([&] { store.server->pull(pulled); }) / pulled.keys.size());
      store.pushes.push_back(processor_seconds_of([&] { store.server->push(pushed); }) / pushed.keys.size());
    }
    for (Sized& store : stores) {
      fmt::print("{} rows, {} keys: pull {:.1f} ns, push {:.1f} ns per key\n", store.shape.rows,
                 zipf ? "Zipf" : "uniform", median(std::exchange(store.pulls, {})) * 1e9,
                 median(std::exchange(store.pushes, {})) * 1e9);
    }
  }
}

void bench_pins(const Shape& shape) {
  Server server(shape, 64 * kGiB);
  server.push_all();
  uint64_t full = 0;
  const double seconds = seconds_of([&] { full = server.checkpoint(server.folder / "full").bytes; });
  std::vector<double> shares;
  const uint64_t hundredth = shape.rows_per_table() / 100;
  for (int round = 0; round < 10; ++round) {
    server.push_range(round * hundredth, (round + 1) * hundredth);
    shares.push_back(100.0 * server.checkpoint(server.folder / std::to_string(round)).new_bytes / full);
  }
  fmt::print("a full checkpoint: {} in {:.2f} s; after 1% of the rows change: {:.2f}% of that (median of ten)\n",
             format_bytes(full), seconds, median(shares));

  Random random(1);
  for (const bool pinning : {false, true}) {
    std::vector<double> waits;
    double longest_work = 0;
    int checkpoints = 0;
    const auto start_checkpoint = [&] {
      server.store.pin(1);
      server.store.start_checkpoint(1, server.folder / fmt::format("busy-{}/part", checkpoints));
    };
    if (pinning) start_checkpoint();
    if (pinning) server.store.pin(2);
    for (int step = 1; step <= 400; ++step) {
      const Batch batch = draw(shape, true, random);
      if (pinning) server.pull(batch, 2);
      const double start = thread_seconds();
      waits.push_back(seconds_of([&] {
        if (pinning && step % 20 == 0) {
          server.store.release(2);
          server.store.pin(2);
        }
        if (const auto outcome = server.store.poll()) {
          if (!outcome->error.empty()) throw Error("{}", outcome->error);
          ++checkpoints;
          server.store.release(1);
          start_checkpoint();
        }
        server.push(batch);
      }));
      longest_work = std::max(longest_work, thread_seconds() - start);
    }
    fmt::print(
        "a push beside {} checkpoints and {} evaluations: median {:.1f} ms, longest {:.1f} ms, most work {:.1f} ms\n",
        checkpoints, pinning ? 20 : 0, median(waits) * 1e3, std::ranges::max(waits) * 1e3, longest_work * 1e3);
  }
}

void bench_tiny() {
  std::vector<double> starts, checkpoints, restores, exits;
  const Shape shape{100, 0, 10'000};
  for (int round = 0; round < 11; ++round) {
    std::optional<Server> server;
    starts.push_back(seconds_of([&] { server.emplace(shape, kGiB).push_all(); }));
    checkpoints.push_back(seconds_of([&] { server->checkpoint(server->folder / "c"); }));
    restores.push_back(seconds_of([&] { Server(shape, kGiB).store.restore(server->folder / "c", true); }));
    exits.push_back(seconds_of([&] { server.reset(); }));
  }
  fmt::print("start and fill {:.1f} ms, checkpoint {:.1f} ms, restore {:.1f} ms, exit {:.1f} ms\n",
             median(starts) * 1e3, median(checkpoints) * 1e3, median(restores) * 1e3, median(exits) * 1e3);
}

/// Runs `step(batch, next batch)` for the warm-up, calls `warmed`, and times the rest.
template <typename Step, typename Warmed>
void time_steps(const Shape& shape, Step step, Warmed warmed) {
  Random random(1);
  Batch next = draw(shape, true, random);
  double drawing = 0;
  double keys = 0;
  const auto run = [&](int steps) {
    drawing = keys = 0;
    for (; steps > 0; --steps) {
      const Batch batch = std::exchange(next, {});
      drawing += seconds_of([&] { next = draw(shape, true, random); });
      step(batch, next);
      keys += batch.keys.size();
    }
  };
  run(shape.warm_steps);
  warmed();
  double busy = 0;
  const double seconds = seconds_of([&] { busy = processor_seconds_of([&] { run(shape.timed_steps); }); });
  const double per_step = 1e3 / shape.timed_steps;
  fmt::print(
      "a step of {:.0f} keys: {:.1f} ms, and {:.1f} ms of processor time, each with {:.1f} ms to draw the keys; peak "
      "memory {}\n",
      keys / shape.timed_steps, seconds * per_step, busy * per_step, drawing * per_step,
      format_bytes(status_bytes("VmHWM:")));
}

void bench_tier(const Shape& shape, const std::string& checkpoint, bool direct_io) {
  Server server(shape, kBudget, parent_of(checkpoint), direct_io);
  server.store.restore(checkpoint, true);
  StoreStats warm;
  time_steps(
      shape,
      [&](const Batch& batch, const Batch& next) {
        server.pull(batch);
        server.store.announce(next.list());
        server.push(batch);
      },
      [&] { warm = server.store.stats(); });
  StoreStats stats = server.store.stats();
  stats.keys_read -= warm.keys_read;
  stats.keys_missed -= warm.keys_missed;
  stats.keys_missed_by_updates -= warm.keys_missed_by_updates;
  fmt::print("hit rate {:.1f}% of distinct keys; {} rows written a step; {} on disk\n", stats.hit_rate() * 100,
             (stats.rows_written - warm.rows_written) / shape.timed_steps, format_bytes(stats.disk_bytes));
}

/// The same files and settings under the same memory, with no cache of rows. Each of two threads reads its half of a
/// step's rows once, in order, and writes it as one batch with no log.
void bench_plain(const Shape& shape, const std::string& checkpoint, bool direct_io) {
  const TemporaryFolder folder(parent_of(checkpoint));
  for (const auto& file : std::filesystem::directory_iterator(checkpoint + "/part")) {
    using enum std::filesystem::copy_options;
    std::filesystem::copy(file, folder.path() / file.path().filename(),
                          file.path().extension() == ".sst" ? create_hard_links : none);
  }
  rocksdb::Options options = row_options(rocksdb::NewLRUCache(kBudget / 4 * 3));
  options.write_buffer_size = kBudget / 8;
  options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = direct_io;
  const std::unique_ptr<rocksdb::DB> db = open_database(options, folder.path(), false);
  std::vector<Table> tables;
  for (TableId table = 0; table < shape.tables; ++table) tables.emplace_back(table_spec(table), 1);
  const Coefficients coefficients = tables[0].optimizer.coefficients({0.001});
  const std::vector<float> gradient(kDim, 0.01F);

  const auto update = [&](std::span<const RowId> ids) {
    rocksdb::WriteBatch changes;
    constexpr size_t kGroup = 32;
    for (; !ids.empty(); ids = ids.subspan(std::min(kGroup, ids.size()))) {
      const size_t count = std::min(kGroup, ids.size());
      std::array<DiskKey, kGroup> keys;
      std::array<rocksdb::Slice, kGroup> slices;
      std::array<rocksdb::PinnableSlice, kGroup> values;
      std::array<rocksdb::Status, kGroup> statuses;
      for (size_t index = 0; index < count; ++index)
        slices[index] = {(keys[index] = encode_key(ids[index])).data(), sizeof(DiskKey)};
      db->MultiGet({}, db->DefaultColumnFamily(), count, slices.data(), values.data(), statuses.data(), true);
      for (size_t index = 0; index < count; ++index) {
        require(statuses[index], "read", folder.path());
        std::array<float, 2 + 2 * kDim> row;
        std::memcpy(row.data(), values[index].data(), sizeof row);
        tables[0].optimizer.kernel(coefficients, row.data() + 2, gradient.data());
        require(changes.Put(slices[index], {reinterpret_cast<const char*>(row.data()), sizeof row}), "write",
                "a batch");
      }
    }
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    require(db->Write(unlogged, &changes), "write", folder.path());
  };

  ThreadPool threads(direct_io ? 16 : 2);
  Shape shorter = shape;
  shorter.warm_steps = shorter.timed_steps = shape.timed_steps / (direct_io ? 4 : 2);
  time_steps(
      shorter,
      [&](const Batch& batch, const Batch&) {
        std::vector<RowId> ids;
        for (const auto [table, count] : batch.segments) {
          for (const Key key : std::span(batch.keys).subspan(ids.size(), count)) {
            const uint64_t hash = key_hash(tables[table].salt, key);
            ids.push_back({key, static_cast<uint32_t>(hash), static_cast<uint16_t>(table),
                           static_cast<uint16_t>(shard_of(hash, kShards))});
          }
        }
        std::sort(ids.begin(), ids.end());
        threads.on_each_worker([&](size_t worker) {
          const size_t first = ids.size() * worker / threads.size();
          update(std::span(ids).subspan(first, ids.size() * (worker + 1) / threads.size() - first));
        });
      },
      [] {});
}

void run(const std::vector<std::string>& words) {
  const auto is = [&](const char* mode, size_t arguments) { return words.size() > arguments && words[0] == mode; };
  const bool direct_io = words.size() == 4 && words[3] == "direct";
  if (is("rows", 1)) return bench_rows(std::span(words).subspan(1));
  if (is("pins", 1)) return bench_pins(light(std::stod(words[1]) * 1e6));
  if (is("tiny", 0)) return bench_tiny();
  if (is("tier", 2)) return bench_tier(preset(words[1]), words[2], direct_io);
  if (is("plain", 2)) return bench_plain(preset(words[1]), words[2], direct_io);
  if (!is("fill", 2)) throw BadInput("use rows, pins, tiny, fill, tier or plain; see tests/bench/store_bench.cc");
  Server server(preset(words[1]), 8 * kGiB, parent_of(words[2]));
  server.push_all();
  fmt::print("wrote {}\n", format_bytes(server.checkpoint(words[2]).bytes));
}

}  // namespace
}  // namespace cistern::ps

int main(int argc, char** argv) {
  try {
    cistern::ps::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
