#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <vector>

#include "ps/coordinator/memo.h"
#include "ps/store/checkpoint.h"

namespace cistern::sim {

/// A broken promise. It is no cistern::Error, so that the product does not catch it.
class Violation : public std::logic_error {
 public:
  template <typename... Args>
  explicit Violation(fmt::format_string<Args...> format, Args&&... args)
      : std::logic_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The simulated model's tables, each of one float a row. A push has a key of `kMarks` in every shard, which names its
/// batch, so the rows tell what a shard has applied whatever its ledger says. Its key of `kOrigins` is the incarnation
/// in which it was computed.
enum Table : TableId { kMarks, kWeights, kOrigins };
inline constexpr Key kWeightKeys = 12;
inline constexpr int kMarkShift = 20;  ///< A mark is its batch's id, shifted, plus what puts it in its shard.

using BatchId = uint64_t;
inline BatchId batch_id(ps::SplitId split, uint64_t index) { return split * 100 + index; }
/// A small integer; 0 where the batch does not have the key.
inline float gradient_of(BatchId batch, Key key, uint64_t salt = 0) {
  const uint64_t hash = hash_combine(batch, key);
  return hash % 3 == 0 ? static_cast<float>(1 + hash_combine(hash, salt) % 100) : 0;
}

struct ShardState {
  ps::Ledger ledger;
  std::set<BatchId> marks;
  std::map<Key, float> weights;
};
using Shards = std::map<ShardId, ShardState>;

/// What a server's store holds now.
struct Contents {
  uint64_t incarnation = 0;
  const Shards* shards = nullptr;
};

struct Checkpoint {
  ps::Manifest manifest;
  Shards shards;
};

/// Checks the promises that span processes. Every call may throw Violation.
class Audit {
 public:
  /// What a server holds, for as long as it lives.
  Contents& contents_of(ps::ServerId server) { return contents_[server]; }
  const std::optional<ps::Memo>& memo() const { return memo_; }

  /// Every leader, and every backup that counts as caught up, must have every push that a trainer saw acknowledged.
  void acknowledged(uint64_t incarnation, BatchId batch);
  void laid_out(const ps::Memo& memo);

  /// Every read of a snapshot must give the same.
  void read(uint64_t snapshot, uint64_t digest);

 private:
  void require_held(std::span<const BatchId> batches) const;

  std::map<ps::ServerId, Contents> contents_;
  std::optional<ps::Memo> memo_;
  std::vector<BatchId> acknowledged_;  ///< In the memo's incarnation.
  std::map<uint64_t, uint64_t> digests_;
};

/// Each shard's ledger must agree with its rows, and cover the manifest's progress; in `sync`, exactly.
void audit_checkpoint(const Checkpoint& checkpoint, bool sync);

/// Every shard must have the same `steps` batches. In `async`, the weights must be the sums of their gradients.
void audit_result(const Checkpoint& result, uint64_t steps, bool sync);

}  // namespace cistern::sim
