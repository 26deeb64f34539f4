#include "ps/store/store.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "ps/store/disk/publisher.h"
#include "ps/store/restore.h"
#include "ps/store/tier.h"

namespace cistern::ps {

struct Store::State {
  struct Snapshot {
    Pin* pin;
    std::vector<Ledger> ledgers;  // By shard.
    std::string part_folder;      // Set while its checkpoint waits or is being written.
  };

  explicit State(const StoreOptions& options)
      : seed(options.seed),
        memory(options),
        tier(memory, options),
        ledgers(options.shard_count),
        publisher(options.file_system),
        publishing(tier.mailbox, 1) {}

  Snapshot& snapshot(SnapshotId id) {
    const auto found = snapshots.find(id);
    if (found == snapshots.end()) throw Error("snapshot {} is not pinned", id);
    return found->second;
  }

  Part describe(const Snapshot& snapshot) const {
    Part part{.shard_count = memory.shard_count, .tables = specs};
    for (const Table& table : memory.tables) part.seeds.push_back(table.seed);
    for (const ShardId id : memory.shards()) {
      Part::Shard& shard = part.shards.emplace_back(Part::Shard{id, snapshot.ledgers[id]});
      for (TableId table = 0; table < specs.size(); ++table) {
        const TableState& state = snapshot.pin->census.at(table, id);
        shard.steps.push_back(state.steps);
        shard.updates.push_back(state.updates);
        shard.rows.push_back(state.rows);
      }
    }
    return part;
  }

  void end_checkpoint(const CheckpointOutcome& outcome) {
    snapshot(outcome.snapshot).part_folder.clear();
    outcomes.push_back(outcome);
  }

  // Publishes the checkpoints whose pins the disk has reached.
  void advance_checkpoints() {
    for (; !unwritten.empty(); unwritten.pop_front()) {
      const SnapshotId id = unwritten.front();
      const Snapshot& next = snapshot(id);
      const WriteBack::Written* written = tier.write_back.written(*next.pin);
      if (written == nullptr && tier.write_back.failure().empty()) return tier.write_back.request(*next.pin);
      if (written == nullptr || !written->capture) {
        end_checkpoint({id, written == nullptr ? tier.write_back.failure() : written->error});
        continue;
      }
      const auto outcome = std::make_shared<CheckpointOutcome>(CheckpointOutcome{id});
      publishing.post([this, outcome, capture = written->capture, part = describe(next),
                       folder = next.part_folder] { publisher.publish(*capture, part, folder, *outcome); },
                      [this, outcome](const std::string& error) {
                        outcome->error = error;
                        end_checkpoint(*outcome);
                      });
    }
  }

  const uint64_t seed;
  Memory memory;
  Tier tier;
  std::vector<TableSpec> specs;
  std::set<std::string> names;
  std::vector<double> rates;
  std::vector<Ledger> ledgers;  // By shard.
  std::map<SnapshotId, Snapshot> snapshots;
  std::deque<SnapshotId> unwritten;
  std::deque<CheckpointOutcome> outcomes;
  uint64_t keys_read = 0;
  Publisher publisher;
  TaskQueue publishing;
};

Store::Store(StoreOptions options) : state_(std::make_unique<State>(options)) {}

Store::~Store() = default;

void Store::declare(const TableSpec& spec) {
  validate(spec);
  if (state_->specs.size() == kMaxTables) throw BadInput("there can be at most {} tables", kMaxTables);
  if (!state_->names.insert(spec.name).second) throw BadInput("the table {} exists already", quote(spec.name));
  state_->memory.add_table(spec, state_->seed);
  state_->specs.push_back(spec);
  state_->rates.push_back(0);
}

const std::vector<TableSpec>& Store::tables() const { return state_->specs; }

void Store::restore(const std::string& checkpoint_folder, bool progress) {
  restore_checkpoint(checkpoint_folder, progress, state_->memory, state_->tier, state_->ledgers);
}

Ledger& Store::ledger(ShardId shard) {
  if (!state_->memory.holds(shard)) throw Error("this server does not hold shard {}", shard);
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
    if (holds_all && !table.spec.is_dense()) continue;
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
  Pin* pin = state_->snapshot(snapshot).pin;
  state_->tier.load(keys, pin);
  const uint64_t unknown = state_->memory.read(*pin, keys, values);
  state_->tier.advance();
  return unknown;
}

void Store::apply(const Update& update, std::span<const ShardId> shards) {
  State& state = *state_;
  if (shards.empty()) return;
  state.tier.make_room();
  state.tier.load(update.keys, nullptr);
  state.memory.apply(update, shards);
  for (const Segment& segment : update.keys.segments) {
    const uint64_t steps = state.memory.census.at(segment.table, shards.front()).steps;
    state.rates[segment.table] = rate_of(update, state.specs[segment.table], steps - update.steps);
  }
  state.tier.advance();
}

Ticket Store::fetch(const KeyList& keys, std::optional<SnapshotId> snapshot) {
  return state_->tier.fetch(keys, snapshot ? state_->snapshot(*snapshot).pin : nullptr);
}

bool Store::ready(Ticket ticket) const { return state_->tier.loader.ready(ticket); }

void Store::announce(const KeyList& keys) {
  if (!state_->tier.is_behind()) fetch(keys);
}

std::string Store::pressure() { return state_->tier.pressure(); }

void Store::pin(SnapshotId snapshot) {
  constexpr size_t kMaxSnapshots = 2;
  State& state = *state_;
  if (state.snapshots.contains(snapshot)) throw Error("snapshot {} is pinned already", snapshot);
  if (state.snapshots.size() == kMaxSnapshots) throw Error("at most {} snapshots can be pinned at once", kMaxSnapshots);
  state.snapshots[snapshot] = {&state.memory.add_pin(Pin::Keeps::kAll), state.ledgers};
}

void Store::release(SnapshotId snapshot) {
  const State::Snapshot& held = state_->snapshot(snapshot);
  if (!held.part_folder.empty()) throw Error("snapshot {} is still being written to {}", snapshot, held.part_folder);
  state_->tier.write_back.release(*held.pin);
  state_->snapshots.erase(snapshot);
}

void Store::start_checkpoint(SnapshotId snapshot, const std::string& part_folder) {
  State::Snapshot& held = state_->snapshot(snapshot);
  if (!held.part_folder.empty()) throw Error("snapshot {} is being written already, to {}", snapshot, held.part_folder);
  held.part_folder = part_folder;
  state_->unwritten.push_back(snapshot);
  state_->tier.write_back.request(*held.pin);
  state_->tier.mailbox.post([] {});  // The disk may have the pin already.
}

std::optional<CheckpointOutcome> Store::poll() {
  State& state = *state_;
  state.tier.advance();
  state.advance_checkpoints();
  if (state.outcomes.empty()) return std::nullopt;
  CheckpointOutcome outcome = std::move(state.outcomes.front());
  state.outcomes.pop_front();
  if (!state.outcomes.empty()) state.tier.mailbox.post([] {});
  return outcome;
}

StoreStats Store::stats() const {
  StoreStats stats{.keys_read = state_->keys_read};
  for (TableId table = 0; table < state_->specs.size(); ++table) {
    stats.tables.push_back({state_->memory.census.rows(table), state_->rates[table]});
  }
  state_->tier.add_stats(stats);
  return stats;
}

}  // namespace cistern::ps
