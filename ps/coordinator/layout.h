#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ps/client/control.h"

namespace cistern::ps {

/// A server's token.
using ServerId = uint64_t;

/// Where the shards are. A coordinator that restarts gets this back from its disk.
struct Whereabouts {
  struct Site {
    std::string address;
    std::string host;
    uint32_t pid = 0;
    bool retiring = false;  ///< It is to be emptied.
  };
  struct Backup {
    ServerId server = 0;
    uint64_t copy = 0;
    bool inherited = false;
    bool synced = false;  ///< It has every push that its leader has acknowledged, and will go on having them.
  };
  struct Shard {
    ServerId leader = 0;
    std::vector<Backup> backups;
  };

  std::map<ServerId, Site> sites;
  std::vector<Shard> shards;                                ///< Empty until they are dealt.
  std::map<std::pair<ServerId, ServerId>, uint64_t> feeds;  ///< By source and target.
};

/// Moves the shards, step by step, to where they should be. Every step is one of three: a server becomes a backup and
/// is sent a copy, a backup is dropped, or a backup that has caught up takes the lead.
class Layout {
 public:
  /// Its numbers for copies, feeds and versions come after `first_number`.
  Layout(Whereabouts whereabouts, uint32_t copies, uint64_t first_number);

  const Whereabouts& whereabouts() const { return now_; }
  bool is_dealt() const { return !now_.shards.empty(); }
  /// Rises with every change to `whereabouts` that must be on disk before any server hears of it.
  uint64_t revision() const { return revision_; }
  /// A server's report covers the shards that it now leads if it was made under this version of its duties or a later.
  uint64_t leaders_version() const { return leaders_version_; }
  /// Those that lead a shard, ascending.
  const std::vector<ServerId>& leaders() const { return leaders_; }
  const Duties& duties_of(ServerId server) const { return duties_.at(server); }

  void add(ServerId server, const Whereabouts::Site& site);
  void retire(ServerId server);
  /// Its backups take over. Returns false if some shard had none that had caught up; no shard is dealt then.
  bool remove(ServerId server);
  /// Gives every shard a leader. There must be a server.
  void deal(uint32_t shard_count);

  void hear(ServerId server, const ServerReport& report);
  /// Adds the backups that are missing, and drops those that are not needed.
  void advance();

  /// Whether some shard could now go to its next leader.
  bool can_hand_over() const { return !ripe_shards().empty(); }
  /// Has the leaders of those shards stop changing them.
  void freeze();
  bool is_frozen() const { return !frozen_.empty(); }

  /// Whether it has a copy of any shard; whether all that it leads would survive it.
  bool holds_any(ServerId server) const;
  bool is_covered(ServerId server) const;
  /// The copies that are still to be made or handed over.
  size_t moves_left() const;
  /// Whether some shard has fewer copies than wanted, or two on one host, even when all have moved.
  bool is_short_of_servers() const;
  bool shares_hosts() const;

 private:
  using Shard = Whereabouts::Shard;

  void aim();
  bool is_ripe(ShardId shard) const;
  std::vector<ShardId> ripe_shards() const;
  void hand_over();
  void publish(bool leaders_changed, bool durable = true);

  const uint32_t copies_;
  uint64_t numbers_;
  Whereabouts now_;
  std::vector<std::vector<ServerId>> aim_;  ///< For each shard, its leader first.
  bool aim_is_stale_ = true;
  bool may_advance_ = true;

  std::vector<ShardId> handing_over_;
  std::set<ServerId> frozen_;
  std::set<ServerId> unconfirmed_;
  uint64_t frozen_version_ = 0;

  uint64_t revision_ = 0;
  uint64_t leaders_version_ = 0;
  std::vector<ServerId> leaders_;
  std::map<ServerId, Duties> duties_;
};

}  // namespace cistern::ps
