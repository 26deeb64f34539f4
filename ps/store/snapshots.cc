#include "ps/store/snapshots.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/priority.h"

namespace cistern::ps {

void HeldSnapshots::pin(SnapshotId id, const std::vector<Ledger>& ledgers) {
  constexpr size_t kMaxSnapshots = 3;
  if (snapshots_.contains(id)) throw Error("snapshot {} is pinned already", id);
  if (snapshots_.size() == kMaxSnapshots) throw Error("at most {} snapshots can be pinned at once", kMaxSnapshots);
  snapshots_[id] = {&memory_.add_pin(Pin::Keeps::kAll), ledgers, memory_.shards()};
}

void HeldSnapshots::release(SnapshotId id) {
  const Snapshot& snapshot = at(id);
  if (!snapshot.part_folder.empty()) throw Error("snapshot {} is still being written to {}", id, snapshot.part_folder);
  tier_.write_back.release(*snapshot.pin);
  snapshots_.erase(id);
}

HeldSnapshots::Snapshot& HeldSnapshots::at(SnapshotId id) {
  const auto found = snapshots_.find(id);
  if (found == snapshots_.end()) throw Error("snapshot {} is not pinned", id);
  return found->second;
}

void HeldSnapshots::drop_shard(ShardId shard) {
  for (auto& entry : snapshots_) std::erase(entry.second.shards, shard);
}

Part HeldSnapshots::describe(SnapshotId id, std::span<const ShardId> shards) {
  const Snapshot& snapshot = at(id);
  Part part{.shard_count = memory_.shard_count};
  for (const Table& table : memory_.tables) {
    part.tables.push_back(table.spec);
    part.seeds.push_back(table.seed);
  }
  for (const ShardId wanted : shards) {
    if (!std::ranges::binary_search(snapshot.shards, wanted)) {
      throw Error("this server has not held shard {} ever since snapshot {} was pinned", wanted, id);
    }
    Part::Shard& shard = part.shards.emplace_back(Part::Shard{wanted, snapshot.ledgers[wanted]});
    for (TableId table = 0; table < memory_.tables.size(); ++table) {
      const TableState& state = snapshot.pin->census.at(table, wanted);
      shard.steps.push_back(state.steps);
      shard.updates.push_back(state.updates);
      shard.rows.push_back(state.rows);
    }
  }
  return part;
}

void HeldSnapshots::start_checkpoint(SnapshotId id, const std::string& part_folder, std::span<const ShardId> shards) {
  Snapshot& snapshot = at(id);
  if (!snapshot.part_folder.empty())
    throw Error("snapshot {} is being written already, to {}", id, snapshot.part_folder);
  snapshot.part_folder = part_folder;
  snapshot.listed.assign(shards.begin(), shards.end());
  unwritten_.push_back(id);
  tier_.write_back.request(*snapshot.pin);
  tier_.mailbox.post([] {});  // The disk may have the pin already.
}

void HeldSnapshots::end_checkpoint(const CheckpointOutcome& outcome) {
  at(outcome.snapshot).part_folder.clear();
  outcomes_.push_back(outcome);
}

void HeldSnapshots::publish(SnapshotId id, const WriteBack::Written* written) {
  if (written == nullptr) throw Error("{}", tier_.write_back.failure());
  if (!written->capture) throw Error("{}", written->error);
  const auto outcome = std::make_shared<CheckpointOutcome>(CheckpointOutcome{id});
  publishing_.post(
      [this, outcome, capture = written->capture, part = describe(id, at(id).listed), folder = at(id).part_folder] {
        give_way_to_requests();
        publisher_.publish(*capture, part, folder, *outcome);
      },
      [this, outcome](const std::string& error) {
        outcome->error = error;
        end_checkpoint(*outcome);
      });
}

std::optional<CheckpointOutcome> HeldSnapshots::poll() {
  for (; !unwritten_.empty(); unwritten_.pop_front()) {
    const SnapshotId id = unwritten_.front();
    const WriteBack::Written* written = tier_.write_back.written(*at(id).pin);
    if (written == nullptr && tier_.write_back.failure().empty()) {
      tier_.write_back.request(*at(id).pin);
      break;
    }
    try {
      publish(id, written);
    } catch (const Error& error) {
      end_checkpoint({id, error.what()});
    }
  }

  if (outcomes_.empty()) return std::nullopt;
  CheckpointOutcome outcome = std::move(outcomes_.front());
  outcomes_.pop_front();
  if (!outcomes_.empty()) tier_.mailbox.post([] {});
  return outcome;
}

}  // namespace cistern::ps
