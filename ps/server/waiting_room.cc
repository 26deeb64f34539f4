#include "ps/server/waiting_room.h"

#include <algorithm>
#include <set>

namespace cistern::ps {

bool WaitingRoom::holds(const Caller& caller) const {
  return std::any_of(waiting_.begin(), waiting_.end(), [&](const Waiting& each) { return each.caller == caller; });
}

void WaitingRoom::add(Waiting waiting, Store& store) {
  if (const auto* pull = std::get_if<PullRequest>(&waiting.request)) {
    waiting.tickets.push_back(store.fetch(pull->rows.list(), pull->snapshot));
  } else {
    for (const auto& part : std::get<PushRequest>(waiting.request).parts)
      waiting.tickets.push_back(store.fetch(part.rows.list()));
  }
  waiting_.push_back(std::move(waiting));
}

std::optional<Waiting> WaitingRoom::take_ready(Store& store, const std::string& obstacle) {
  std::set<SplitId> blocked;
  for (auto each = waiting_.begin(); each != waiting_.end(); ++each) {
    bool ready =
        std::all_of(each->tickets.begin(), each->tickets.end(), [&](Ticket ticket) { return store.ready(ticket); });
    if (auto* push = std::get_if<PushRequest>(&each->request)) {
      if (!obstacle.empty()) push->delay = obstacle;
      ready = ready && obstacle.empty() && !blocked.contains(push->split);
      if (!ready) blocked.insert(push->split);
    }
    if (!ready) continue;
    Waiting taken = std::move(*each);
    waiting_.erase(each);
    return taken;
  }
  return std::nullopt;
}

}  // namespace cistern::ps
