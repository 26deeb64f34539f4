#pragma once

#include <map>
#include <optional>

#include "ps/server/round.h"

namespace cistern::ps {

/// A server's shards: keeps each ledger in step with its rows, and the pins in step with the coordinator's orders.
class Holdings {
 public:
  /// Restores the view's checkpoint, if it names one. Throws Error.
  Holdings(StoreOptions options, const View& view);

  Store& store() { return store_; }

  /// Adds the tables that are new in `view`.
  void declare(const View& view);

  /// The batches, and the rounds, that every shard here has applied.
  uint64_t clock() const { return clock_; }
  uint64_t rounds() { return store_.ledger(shards_.front()).rounds; }
  bool is_closed(SplitId split) { return store_.ledger(shards_.front()).closed.contains(split); }

  /// kNext if the push is next on some shards and a repeat on the rest.
  Ledger::Verdict judge(const PushRequest& push);

  /// Applies a push that was judged kNext, on the shards that lack it.
  void apply(const PushRequest& push, uint64_t staleness);
  /// Applies a whole round as one update.
  void apply(const Round& round);

  /// Closes, then pins and releases. So shards that pin under the same orders agree on what is closed.
  void follow(const ServerOrders& orders);
  bool is_pinned(SnapshotId snapshot) const { return pins_.contains(snapshot); }

  /// Starts and collects the writing of checkpoints. Returns whether one was finished. Throws Error if one failed.
  bool advance();

  void describe(ServerReport& report);

 private:
  struct Pin {
    Ledger progress;
    std::string checkpoint_part;
    bool written = false;
    bool wanted = true;
  };

  Ledger progress();
  void read_clock();
  void release_unwanted();

  const std::vector<ShardId> shards_;
  Store store_;
  uint64_t clock_ = 0;
  std::map<SnapshotId, Pin> pins_;
  SnapshotId last_pin_ = 0;
  std::optional<SnapshotId> writing_;
  Round::Mean mean_;
};

}  // namespace cistern::ps
