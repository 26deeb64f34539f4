#include "common/base/interval_set.h"

#include <algorithm>

namespace cistern {

void IntervalSet::insert(Interval added) {
  if (added.begin >= added.end) return;
  const auto first = std::partition_point(intervals_.begin(), intervals_.end(),
                                          [&](const Interval& interval) { return interval.end < added.begin; });
  auto last = first;
  for (; last != intervals_.end() && last->begin <= added.end; ++last) {
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  }
  intervals_.insert(intervals_.erase(first, last), added);
}

bool IntervalSet::contains(uint64_t value) const {
  const auto found = std::partition_point(intervals_.begin(), intervals_.end(),
                                          [&](const Interval& interval) { return interval.end <= value; });
  return found != intervals_.end() && found->begin <= value;
}

uint64_t IntervalSet::count() const {
  uint64_t total = 0;
  for (const Interval& interval : intervals_) total += interval.end - interval.begin;
  return total;
}

}  // namespace cistern
