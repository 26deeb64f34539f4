#include "ps/store/ledger.h"

#include <algorithm>

namespace cistern::ps {

Tally& Tally::operator+=(const Tally& other) {
  batches += other.batches;
  samples += other.samples;
  skipped += other.skipped;
  return *this;
}

Ledger::Verdict Ledger::judge(SplitId split, uint64_t first, uint64_t last) const {
  if (closed.contains(split)) return Verdict::kRepeat;
  const uint64_t next = position(split);
  if (last < next) return Verdict::kRepeat;
  if (first == next) return Verdict::kNext;
  return first > next ? Verdict::kEarly : Verdict::kOverlap;
}

void Ledger::close(const IntervalSet& all_closed) {
  for (const auto& interval : all_closed.intervals()) closed.insert(interval);
  std::erase_if(open, [&](const auto& entry) {
    if (!closed.contains(entry.first)) return false;
    closed_tally += entry.second;
    return true;
  });
}

uint64_t Ledger::position(SplitId split) const {
  const auto found = open.find(split);
  return found == open.end() ? 0 : found->second.batches;
}

Tally Ledger::total() const {
  Tally sum = closed_tally;
  for (const auto& entry : open) sum += entry.second;
  return sum;
}

Ledger common_progress(std::span<const Ledger* const> ledgers) {
  // Closed sets come from one growing set, so the smallest is part of all the others.
  Ledger common = **std::min_element(ledgers.begin(), ledgers.end(), [](const Ledger* left, const Ledger* right) {
    return left->closed.count() < right->closed.count();
  });
  for (const Ledger* ledger : ledgers) {
    common.rounds = std::min(common.rounds, ledger->rounds);
    for (auto& [split, tally] : common.open) {
      if (ledger->closed.contains(split)) continue;
      const auto found = ledger->open.find(split);
      const Tally theirs = found == ledger->open.end() ? Tally{} : found->second;
      if (theirs.batches < tally.batches) tally = theirs;
    }
  }
  std::erase_if(common.open, [](const auto& entry) { return entry.second.batches == 0; });
  return common;
}

}  // namespace cistern::ps
