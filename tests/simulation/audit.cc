#include "tests/simulation/audit.h"

namespace cistern::sim {

void Audit::acknowledged(uint64_t incarnation, BatchId batch) {
  if (incarnation != memo_.value().view.incarnation) return;
  acknowledged_.push_back(batch);
  require_held({&batch, 1});
}

void Audit::laid_out(const ps::Memo& memo) {
  if (memo_ && memo_->view.incarnation != memo.view.incarnation) acknowledged_.clear();
  memo_ = memo;
  require_held(acknowledged_);
}

void Audit::require_held(std::span<const BatchId> batches) const {
  const ps::Memo& memo = memo_.value();
  const auto require = [&](ps::ServerId server, ShardId shard, const char* role) {
    const Contents& contents = contents_.at(server);
    if (contents.shards == nullptr || contents.incarnation != memo.view.incarnation) return;
    const auto held = contents.shards->find(shard);
    for (const BatchId batch : batches) {
      if (held != contents.shards->end() && held->second.marks.contains(batch)) continue;
      throw Violation("batch {} was acknowledged, and the {} of shard {} at {} lacks it", batch, role, shard,
                      memo.whereabouts.sites.at(server).address);
    }
  };
  for (ShardId id = 0; id < memo.whereabouts.shards.size(); ++id) {
    const ps::Whereabouts::Shard& shard = memo.whereabouts.shards[id];
    require(shard.leader, id, "leader");
    for (const ps::Whereabouts::Backup& backup : shard.backups) {
      if (backup.synced) require(backup.server, id, "backup");
    }
  }
}

void Audit::read(uint64_t snapshot, uint64_t digest) {
  if (digests_.emplace(snapshot, digest).first->second != digest) throw Violation("snapshot {} has changed", snapshot);
}

void audit_checkpoint(const Checkpoint& checkpoint, bool sync) {
  const uint64_t step = checkpoint.manifest.step();
  if (checkpoint.shards.size() != checkpoint.manifest.shard_count) throw Violation("a checkpoint lacks a shard");
  for (const auto& [id, shard] : checkpoint.shards) {
    const uint64_t counted = shard.ledger.total().batches;
    if (counted != shard.marks.size() || counted < step || (sync && counted != step)) {
      throw Violation("in the checkpoint of step {}, shard {} has {} batches and its ledger counts {}", step, id,
                      shard.marks.size(), counted);
    }
    for (const auto& [split, tally] : checkpoint.manifest.progress.open) {
      if (!shard.marks.contains(batch_id(split, tally.batches - 1)))
        throw Violation("the checkpoint of step {} claims more of split {} than shard {} has", step, split, id);
    }
  }
}

void audit_result(const Checkpoint& result, uint64_t steps, bool sync) {
  const std::set<BatchId>& batches = result.shards.at(0).marks;
  if (result.manifest.step() != steps || batches.size() != steps) {
    throw Violation("the job ended at step {} with {} batches, not {}", result.manifest.step(), batches.size(), steps);
  }
  std::vector<float> weights(kWeightKeys);
  for (const auto& [id, shard] : result.shards) {
    if (shard.marks != batches) throw Violation("the shards 0 and {} ended with different batches", id);
    for (const auto& [key, weight] : shard.weights) weights.at(key) = weight;
  }
  for (Key key = 0; key < kWeightKeys && !sync; ++key) {
    float expected = 0;
    for (const BatchId batch : batches) expected -= gradient_of(batch, key);
    if (weights[key] != expected) throw Violation("weight {} ended as {}, not {}", key, weights[key], expected);
  }
}

}  // namespace cistern::sim
