#include "ps/server/waiting_room.h"

#include <algorithm>
#include <set>

namespace cistern::ps {

bool WaitingRoom::holds(const Caller& caller) const {
  return std::any_of(waiting_.begin(), waiting_.end(), [&](const Waiting& each) { return each.caller == caller; });
}

void WaitingRoom::admit(Store& store, const Pins& pins) {
  for (Waiting& each : waiting_) {
    if (each.ticket) continue;
    if (const auto* pull = std::get_if<PullRequest>(&each.request)) {
      if (pull->snapshot && !pins.has(*pull->snapshot)) {
        each.ticket = 0;
      } else if (store.has_room(pull->rows.list())) {
        each.ticket = store.fetch(pull->rows.list(), pull->snapshot);
      }
      continue;
    }
    const auto& parts = std::get<PushRequest>(each.request).parts;
    if (!std::ranges::all_of(parts, [&](const auto& part) { return store.has_room(part.rows.list()); })) continue;
    each.ticket = 0;
    for (const auto& part : parts) {
      const KeyList keys = part.rows.list();
      each.ticket = std::max(*each.ticket, part.read_only ? store.fetch(keys) : store.fetch_for_update(keys));
    }
  }
}

void WaitingRoom::forget_dropped(const Store& store) {
  waiting_.remove_if([&](const Waiting& each) {
    if (const auto* pull = std::get_if<PullRequest>(&each.request)) return names_dropped(pull->rows, store);
    return std::ranges::any_of(std::get<PushRequest>(each.request).parts,
                               [&](const PushRequest::Part& part) { return names_dropped(part.rows, store); });
  });
}

std::optional<Waiting> WaitingRoom::take_ready(Store& store, const std::string& obstacle) {
  std::set<SplitId> blocked;
  for (auto each = waiting_.begin(); each != waiting_.end(); ++each) {
    bool ready = each->ticket && store.ready(*each->ticket);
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
