#pragma once

#include <map>

#include "ps/server/holdings.h"

namespace cistern::ps {

/// A backup's side of replication: executes each feed's entries in order, and acknowledges one once it has.
class Intake {
 public:
  static constexpr uint64_t kMaxEntriesAhead = 4096;

  /// Both must outlive it.
  Intake(net::Outbox& outbox, Holdings& holdings) : outbox_(outbox), holdings_(holdings) {}

  void follow(const Duties& duties);

  /// Takes an entry that was sent under this server's view or an older one of its incarnation.
  void receive(const Caller& caller, wire::Forward::Reader in, const net::Message& message);

  /// Executes the entries whose rows are in memory. Returns whether a copy has caught up.
  bool advance();

 private:
  struct Entry {
    Caller caller;
    std::vector<Duties::Replica> replicas;
    Change change;
    std::vector<Ticket> tickets;
  };
  struct Feed {
    uint64_t next = 1;
    std::map<uint64_t, Entry> waiting;
  };

  /// Leaves out the shards that this server has stopped backing up.
  void trim(Entry& entry) const;

  net::Outbox& outbox_;
  Holdings& holdings_;
  uint64_t duties_version_ = 0;
  std::map<uint64_t, Feed> feeds_;
};

}  // namespace cistern::ps
