#pragma once

#include <cstdint>
#include <vector>

namespace cistern {

/// A set of integers that stays small while they come in runs.
class IntervalSet {
 public:
  struct Interval {
    uint64_t begin = 0;
    uint64_t end = 0;  ///< One past the last.
    bool operator==(const Interval&) const = default;
  };

  void insert(uint64_t value) { insert({value, value + 1}); }
  void insert(Interval added);
  bool contains(uint64_t value) const;
  uint64_t count() const;

  /// Ascending, and never touching each other.
  const std::vector<Interval>& intervals() const { return intervals_; }

  bool operator==(const IntervalSet&) const = default;

 private:
  std::vector<Interval> intervals_;
};

}  // namespace cistern
