#include "ps/server/intake.h"

#include <algorithm>

#include "ps/client/view_codec.h"
#include "ps/client/wire_lists.h"

namespace cistern::ps {

using Status = wire::Reply::Status;

void Intake::follow(const Duties& duties) {
  duties_version_ = duties.version;
  std::map<uint64_t, Feed> before = std::exchange(feeds_, {});
  for (const Duties::Feed& feed : duties.incoming) feeds_[feed.id] = std::move(before[feed.id]);
}

void Intake::receive(const Caller& caller, wire::Forward::Reader in, const net::Message& message) {
  const auto reply = [&](Status status, const std::string& text = "") {
    outbox_.send(caller.peer, net::make_reply(caller.request, status, text));
  };
  if (in.getDutiesVersion() > duties_version_) return reply(Status::AGAIN, "it has not yet heard from the coordinator");
  const auto found = feeds_.find(in.getFeed());
  // This is what fences a leader that the job has given up: it can get no push acknowledged.
  if (found == feeds_.end()) return reply(Status::EXPIRED, "it is no longer that backup");
  Feed& feed = found->second;
  const uint64_t sequence = in.getSequence();
  if (sequence < feed.next) return reply(Status::OK);
  if (sequence - feed.next > kMaxEntriesAhead) return reply(Status::AGAIN, "earlier entries have not arrived");
  if (feed.waiting.contains(sequence)) return reply(Status::HELD, "it is waiting for its disk or for earlier entries");

  Store& store = holdings_.store();
  Entry entry{caller, read_list(in.getReplicas(), [](auto replica) { return decode(replica); })};
  try {
    entry.change = decode(in, message, store.tables());
    trim(entry);
    for (const Change::Part& part : entry.change.parts) store.check(part.rows.list());
  } catch (const Error& error) {
    return reply(Status::REFUSED, error.what());
  }
  feed.waiting.emplace(sequence, std::move(entry));
}

bool Intake::advance() {
  Store& store = holdings_.store();
  bool caught_up = false;
  for (auto& [id, feed] : feeds_) {
    for (; !feed.waiting.empty() && feed.waiting.begin()->first == feed.next; ++feed.next) {
      Entry& entry = feed.waiting.begin()->second;
      trim(entry);
      // Not earlier: the entries before it may be the pieces that bring its rows.
      if (entry.tickets.empty()) {
        for (const Change::Part& part : entry.change.parts)
          entry.tickets.push_back(store.fetch_for_update(part.rows.list()));
      }
      if (!std::ranges::all_of(entry.tickets, [&](Ticket ticket) { return store.ready(ticket); }) ||
          !store.pressure().empty())
        break;
      holdings_.execute(entry.change);
      caught_up = caught_up || entry.change.kind == Change::Kind::kLive;
      outbox_.send(entry.caller.peer, net::make_reply(entry.caller.request, Status::OK));
      feed.waiting.erase(feed.waiting.begin());
    }
  }
  return caught_up;
}

void Intake::trim(Entry& entry) const {
  std::vector<ShardId> backed;
  for (const Duties::Replica& replica : entry.replicas) {
    if (holdings_.backs(replica)) backed.push_back(replica.shard);
  }
  if (backed.size() != entry.change.shards.size()) entry.change = holdings_.sieve().keep(entry.change, backed);
}

}  // namespace cistern::ps
