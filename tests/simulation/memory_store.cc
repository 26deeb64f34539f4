// Stands in for ps::Store: one thread, no disk, SGD at a rate of 1. It holds its caller to the contract in store.h,
// and at times answers "not yet" wherever that allows it.
#include <cmath>

#include "ps/store/store.h"
#include "tests/simulation/stage.h"

namespace cistern::ps {

using sim::Violation;

struct Store::State {
  explicit State(const StoreOptions& options)
      : drive(*options.wake.target<sim::Drive>()), stage(*drive.stage), shard_count(options.shard_count) {}

  /// When work that starts now will be done. The server is woken then.
  Time done_at(bool takes_time) {
    if (!takes_time) return stage.network.now();
    const Duration delay = stage.network.some_time(std::chrono::milliseconds(400));
    drive.process->after(delay, [] {});
    return stage.network.now() + delay;
  }
  Time maybe_later() { return done_at(stage.network.chance(stage.disk_hitches)); }
  bool has_come(Time time) const { return time <= stage.network.now(); }

  sim::Shards& at(SnapshotId snapshot) {
    if (!pins.contains(snapshot)) throw Violation("snapshot {} is not pinned", snapshot);
    return pins.at(snapshot);
  }
  static sim::ShardState& in(sim::Shards& held, ShardId shard) {
    const auto found = held.find(shard);
    if (found == held.end()) throw Violation("a server uses shard {}, which it does not hold", shard);
    return found->second;
  }

  /// Calls `visit(table, key, shard, place)` for each key.
  template <typename Visit>
  void for_each(const KeyList& keys, Visit visit) const {
    size_t place = 0;
    for (const Segment& segment : keys.segments) {
      for (const size_t end = place + segment.count; place < end; ++place) {
        const Key key = keys.keys[place];
        visit(segment.table, key, shard_of(key_hash(salts.at(segment.table), key), shard_count), place);
      }
    }
  }

  void read(sim::Shards& from, const KeyList& keys, std::span<float> values) const {
    for_each(keys, [&](TableId, Key key, ShardId shard, size_t place) {
      const auto& weights = in(from, shard).weights;
      values[place] = weights.contains(key) ? weights.at(key) : 0;
    });
  }

  struct Writing {
    SnapshotId snapshot = 0;
    std::string folder;
    std::vector<ShardId> shards;
    Time done;
  };

  const sim::Drive drive;
  sim::Stage& stage;
  const uint32_t shard_count;
  std::vector<TableSpec> tables;
  std::vector<uint64_t> salts;
  sim::Shards shards;
  std::map<SnapshotId, sim::Shards> pins;
  std::map<ShardId, char> awaited_pieces;
  std::optional<Writing> writing;
  Time relieved;
  Time exportable;
};

// NOLINTNEXTLINE(performance-unnecessary-value-param): store.h declares it so.
Store::Store(StoreOptions options) : state_(std::make_unique<State>(options)) {
  for (const ShardId shard : options.shards) state_->shards[shard] = {};
  state_->drive.contents->shards = &state_->shards;
}

Store::~Store() { state_->drive.contents->shards = nullptr; }

void Store::declare(TableId table, const TableSpec& spec) {
  if (table != state_->tables.size()) throw Violation("table {} is declared out of order", table);
  state_->tables.push_back(spec);
  state_->salts.push_back(table_salt(spec.name));
}

void Store::drop(TableId table) { throw Violation("table {} of a job is dropped", table); }

std::vector<TableId> Store::clearing() const { return {}; }

const std::vector<TableSpec>& Store::tables() const { return state_->tables; }

void Store::restore(const std::string& checkpoint_folder, bool) {
  for (auto& [id, shard] : state_->shards) shard = state_->stage.saved.at(checkpoint_folder).shards.at(id);
}

Ledger& Store::ledger(ShardId shard) { return State::in(state_->shards, shard).ledger; }

size_t Store::check(const KeyList& keys) const {
  state_->for_each(keys, [&](TableId, Key, ShardId shard, size_t) { State::in(state_->shards, shard); });
  return keys.keys.size();
}

void Store::read(const KeyList& keys, std::span<float> values) { state_->read(state_->shards, keys, values); }

uint64_t Store::read(SnapshotId snapshot, const KeyList& keys, std::span<float> values) {
  state_->read(state_->stage.bug == sim::Bug::kSnapshotLeaks ? state_->shards : state_->at(snapshot), keys, values);
  return 0;
}

void Store::apply(const Update& update, std::span<const ShardId> shards) {
  State& state = *state_;
  state.for_each(update.keys, [&](TableId table, Key key, ShardId id, size_t place) {
    if (!std::ranges::binary_search(shards, id)) return;
    sim::ShardState& shard = State::in(state.shards, id);
    if (state.awaited_pieces.contains(id)) throw Violation("shard {} is updated before its copy is whole", id);
    if (table == sim::kWeights) shard.weights[key] -= static_cast<float>(update.rate_scale) * update.gradients[place];
    if (table == sim::kMarks && !shard.marks.insert(key >> sim::kMarkShift).second)
      throw Violation("batch {} is applied twice on shard {}", key >> sim::kMarkShift, id);
    if (table == sim::kOrigins && key != state.drive.contents->incarnation)
      throw Violation("shard {} applies a push from before the job went back", id);
  });
  state.relieved = std::max(state.relieved, state.maybe_later());
}

Ticket Store::fetch_for_update(const KeyList& keys) { return fetch(keys); }

Ticket Store::fetch(const KeyList&, std::optional<SnapshotId> snapshot) {
  if (snapshot) state_->at(*snapshot);
  return state_->maybe_later().time_since_epoch().count();
}

bool Store::has_room(const KeyList&) const { return state_->has_come(state_->relieved); }

bool Store::ready(Ticket ticket) const { return state_->has_come(Time(Duration(ticket))); }

void Store::announce(const KeyList&) {}

std::string Store::pressure() { return state_->has_come(state_->relieved) ? "" : "its disk is behind"; }

void Store::pin(SnapshotId snapshot) {
  if (!state_->pins.emplace(snapshot, state_->shards).second) throw Violation("snapshot {} is pinned twice", snapshot);
  if (state_->pins.size() > 3) throw Violation("more than 3 snapshots are pinned");
  if (snapshot != UINT64_MAX) state_->stage.cue(sim::Cue::kPin, *state_->drive.process);
}

void Store::release(SnapshotId snapshot) {
  state_->at(snapshot);
  if (state_->writing && state_->writing->snapshot == snapshot)
    throw Violation("snapshot {} is released while it is being written", snapshot);
  state_->pins.erase(snapshot);
}

void Store::start_checkpoint(SnapshotId snapshot, const std::string& part_folder, std::span<const ShardId> shards) {
  state_->at(snapshot);
  if (state_->writing) throw Violation("two checkpoints are written at once");
  state_->writing = {snapshot, part_folder, {shards.begin(), shards.end()}, state_->done_at(true)};
}

void Store::add_shard(ShardId shard) {
  if (!state_->shards.emplace(shard, sim::ShardState()).second) throw Violation("shard {} is added twice", shard);
  state_->awaited_pieces[shard] = 'a';
}

void Store::drop_shard(ShardId shard) {
  State::in(state_->shards, shard);
  state_->shards.erase(shard);
  state_->awaited_pieces.erase(shard);
  for (auto& [snapshot, shards] : state_->pins) shards.erase(shard);
}

// A shard travels in two pieces: "a" has its ledger and marks, and "b" its weights.
std::optional<ShardChunk> Store::export_shard(SnapshotId snapshot, ShardId shard, const std::string& cursor) {
  State& state = *state_;
  if (!state.has_come(state.exportable)) return std::nullopt;
  state.exportable = state.maybe_later();
  state.stage.exported.push_back(State::in(state.at(snapshot), shard));
  state.stage.cue(sim::Cue::kCopy, *state.drive.process);
  return ShardChunk{(cursor.empty() ? "a" : "b") + std::to_string(state.stage.exported.size() - 1),
                    cursor.empty() ? "b" : ""};
}

void Store::import_shard(ShardId shard, std::string_view bytes) {
  State& state = *state_;
  const auto awaited = state.awaited_pieces.find(shard);
  if (awaited == state.awaited_pieces.end() || awaited->second != bytes.front())
    throw Violation("a piece of shard {} comes out of order", shard);
  const sim::ShardState& source = state.stage.exported.at(std::stoul(std::string(bytes.substr(1))));
  if (awaited->second++ == 'a') {
    state.shards.at(shard) = {source.ledger, source.marks};
  } else {
    state.shards.at(shard).weights = source.weights;
    state.awaited_pieces.erase(awaited);
  }
  state.stage.cue(sim::Cue::kCopy, *state.drive.process);
}

std::optional<CheckpointOutcome> Store::poll() {
  State& state = *state_;
  if (state.stage.bug == sim::Bug::kLedgerForgets && state.stage.network.chance(0.01)) {
    for (auto& [id, shard] : state.shards) {
      if (!shard.ledger.open.empty()) shard.ledger.open.pop_back();
    }
  }
  if (!state.writing || !state.has_come(state.writing->done)) return std::nullopt;
  const State::Writing writing = std::exchange(state.writing, std::nullopt).value();
  const sim::Shards& pinned = state.at(writing.snapshot);
  sim::Shards part;
  for (const ShardId shard : writing.shards) {
    if (!pinned.contains(shard)) return CheckpointOutcome{writing.snapshot, "a shard was dropped"};
    part[shard] = pinned.at(shard);
  }
  if (!state.stage.parts.emplace(writing.folder, std::move(part)).second)
    throw Violation("{} is written twice", writing.folder);
  return CheckpointOutcome{writing.snapshot};
}

StoreStats Store::stats() const { return {}; }

StoreStats Store::stats(std::span<const ShardId>) const { return {}; }

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace cistern::ps
