#include "ps/store/store.h"

#include <absl/cleanup/cleanup.h>

#include <set>
#include <utility>

#include "common/base/error.h"
#include "common/base/text.h"
#include "ps/store/clearance.h"
#include "ps/store/restore.h"
#include "ps/store/snapshots.h"
#include "ps/store/tier.h"
#include "ps/store/transfer.h"

namespace cistern::ps {

struct Store::State {
  explicit State(StoreOptions given)
      : options(std::move(given)),
        memory(options),
        tier(memory, options),
        snapshots(memory, tier, options.file_system),
        exporter(memory, tier),
        importer(memory),
        clearance(memory, tier),
        ledgers(options.shard_count) {}

  void require_held(ShardId shard) const {
    if (!memory.holds(shard)) throw Error("this server does not hold shard {}", shard);
  }

  void reset(ShardId shard) {
    ledgers[shard] = {};
    importer.forget(shard);
    tier.database.expire({});  // The shard's steps may start again.
  }

  /// Puts the keys that miss while it lives down to an update.
  auto blame_update() {
    return absl::Cleanup(
        [this, before = tier.loader.keys_missed()] { keys_missed_by_updates += tier.loader.keys_missed() - before; });
  }

  const StoreOptions options;
  Memory memory;
  Tier tier;
  HeldSnapshots snapshots;
  Exporter exporter;
  Importer importer;
  Clearance clearance;
  std::vector<TableSpec> specs;
  std::set<std::string> names;
  std::vector<double> rates;
  std::vector<Ledger> ledgers;  // By shard.
  uint64_t keys_read = 0;
  uint64_t keys_missed_by_updates = 0;
};

Store::Store(StoreOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Store::~Store() = default;

void Store::declare(const TableSpec& spec) {
  validate(spec);
  declare(state_->specs.size(), spec);
}

void Store::declare(TableId table, const TableSpec& spec) {
  State& state = *state_;
  const size_t count = state.specs.size();
  validate_form(spec);
  if (table >= kMaxTables) throw BadInput("there can be at most {} tables", kMaxTables);
  if (table > count || (table < count && !state.specs[table].is_dropped()) || state.clearance.has(table))
    throw Error("table number {} is not free for {}", table, quote(spec.name));
  if (!spec.is_dropped() && !state.names.insert(spec.name).second)
    throw BadInput("the table {} exists already", quote(spec.name));
  state.memory.put_table(table, spec, state.options.seed);
  state.specs.resize(state.memory.tables.size());
  state.rates.resize(state.memory.tables.size());
  state.specs[table] = spec;
  state.rates[table] = 0;
}

void Store::drop(TableId table) {
  State& state = *state_;
  if (table >= state.specs.size() || state.specs[table].is_dropped())
    throw Error("there is no table {} to drop", table);
  state.names.erase(std::exchange(state.specs[table].name, {}));
  state.clearance.drop(table);
  state.clearance.advance();
}

std::vector<TableId> Store::clearing() const { return state_->clearance.tables(); }

const std::vector<TableSpec>& Store::tables() const { return state_->specs; }

void Store::restore(const std::string& checkpoint_folder, bool progress) {
  read_checkpoint(checkpoint_folder, [&] {
    restore_checkpoint(checkpoint_folder, progress, state_->memory, state_->tier, state_->ledgers);
  });
}

Ledger& Store::ledger(ShardId shard) {
  state_->require_held(shard);
  return state_->ledgers[shard];
}

size_t Store::check(const KeyList& keys) const {
  const Memory& memory = state_->memory;
  uint64_t listed = 0;
  for (const auto [table, count] : keys.segments) {
    if (table >= memory.tables.size())
      throw BadInput("there is no table {}; {} are declared", table, memory.tables.size());
    listed += count;
  }
  if (listed != keys.keys.size()) throw BadInput("the request lists {} keys, but holds {}", listed, keys.keys.size());

  const bool holds_all = memory.shards().size() == memory.shard_count;
  size_t floats = 0;
  size_t first = 0;
  for (const auto [id, count] : keys.segments) {
    const Table& table = memory.tables[id];
    const auto own = keys.keys.subspan(first, count);
    first += count;
    floats += size_t{count} * table.spec.dim;
    if ((holds_all && !table.spec.is_dense()) || table.spec.is_dropped()) continue;
    for (const Key key : own) {
      if (table.spec.is_dense() && key >= table.spec.dense_blocks()) {
        throw BadInput("the tensor {} has {} blocks, so no block {}", quote(table.spec.name), table.spec.dense_blocks(),
                       key);
      }
      const ShardId shard = shard_of(key_hash(table.salt, key), memory.shard_count);
      if (!memory.holds(shard)) {
        throw BadInput("key {} of the table {} is in shard {}, which this server does not hold", key,
                       quote(table.spec.name), shard);
      }
    }
  }
  return floats;
}

void Store::read(const KeyList& keys, std::span<float> values) {
  state_->tier.load(keys, nullptr);
  state_->memory.read(keys, values);
  state_->keys_read += keys.keys.size();
  state_->tier.advance();
}

uint64_t Store::read(SnapshotId snapshot, const KeyList& keys, std::span<float> values) {
  Pin* pin = state_->snapshots.at(snapshot).pin;
  state_->tier.load(keys, pin);
  const uint64_t unknown = state_->memory.read(*pin, keys, values);
  state_->tier.advance();
  return unknown;
}

void Store::apply(const Update& update, std::span<const ShardId> shards) {
  State& state = *state_;
  if (shards.empty()) return;
  const auto blame = state.blame_update();
  state.tier.make_room();
  state.tier.load(update.keys, nullptr);
  state.memory.apply(update, shards);
  for (const Segment& segment : update.keys.segments) {
    if (update.starts || state.specs[segment.table].is_dropped()) continue;
    const uint64_t steps = state.memory.census.at(segment.table, shards.front()).steps;
    state.rates[segment.table] = pace_of(update, segment.table, state.specs[segment.table], steps - update.steps).rate;
  }
  state.tier.advance();
}

Ticket Store::fetch(const KeyList& keys, std::optional<SnapshotId> snapshot) {
  return state_->tier.fetch(keys, snapshot ? state_->snapshots.at(*snapshot).pin : nullptr);
}

Ticket Store::fetch_for_update(const KeyList& keys) {
  const auto blame = state_->blame_update();
  return fetch(keys);
}

bool Store::has_room(const KeyList& keys) const { return state_->tier.has_room(keys); }

bool Store::ready(Ticket ticket) const { return state_->tier.loader.ready(ticket); }

void Store::announce(const KeyList& keys) {
  if (state_->tier.has_room_ahead(keys)) fetch(keys);
}

std::string Store::pressure() { return state_->tier.pressure(); }

void Store::pin(SnapshotId snapshot) { state_->snapshots.pin(snapshot, state_->ledgers); }

void Store::release(SnapshotId snapshot) {
  state_->snapshots.release(snapshot);
  state_->exporter.forget(snapshot);
}

void Store::start_checkpoint(SnapshotId snapshot, const std::string& part_folder) {
  start_checkpoint(snapshot, part_folder, state_->snapshots.at(snapshot).shards);
}

void Store::start_checkpoint(SnapshotId snapshot, const std::string& part_folder, std::span<const ShardId> shards) {
  state_->snapshots.start_checkpoint(snapshot, part_folder, shards);
}

void Store::add_shard(ShardId shard) {
  state_->memory.add_shard(shard);
  state_->reset(shard);
}

void Store::drop_shard(ShardId shard) {
  state_->require_held(shard);
  state_->memory.drop_shard(shard);
  state_->snapshots.drop_shard(shard);
  state_->reset(shard);
  state_->tier.mailbox.post([] {});  // `poll` frees its rows.
}

std::optional<ShardChunk> Store::export_shard(SnapshotId snapshot, ShardId shard, const std::string& cursor) {
  return state_->exporter.chunk(state_->snapshots, snapshot, shard, cursor);
}

void Store::import_shard(ShardId shard, std::string_view bytes) {
  state_->require_held(shard);
  state_->tier.make_room();
  state_->importer.take(shard, bytes, state_->ledgers[shard]);
  state_->tier.advance();
}

std::optional<CheckpointOutcome> Store::poll() {
  state_->tier.advance();
  state_->clearance.advance();
  return state_->snapshots.poll();
}

StoreStats Store::stats() const { return stats(state_->memory.shards()); }

StoreStats Store::stats(std::span<const ShardId> shards) const {
  for (const ShardId shard : shards) state_->require_held(shard);
  StoreStats stats{.keys_read = state_->keys_read, .keys_missed_by_updates = state_->keys_missed_by_updates};
  for (TableId table = 0; table < state_->specs.size(); ++table) {
    TableStats& own = stats.tables.emplace_back(TableStats{.rate = state_->rates[table]});
    for (const ShardId shard : shards) own.rows += state_->memory.census.at(table, shard).rows;
  }
  state_->tier.add_stats(stats);
  return stats;
}

}  // namespace cistern::ps
