#pragma once

#include <cstdint>

#include "common/base/random.h"

namespace cistern::data {

/// Draws ranks from 1 to `count`, rank k in proportion to k^-exponent, in constant time and memory.
/// The method is Hörmann and Derflinger's rejection-inversion (1996).
class Zipf {
 public:
  Zipf(uint64_t count, double exponent);

  uint64_t operator()(Random& random) const;

 private:
  double density(double rank) const;
  double integral(double rank) const;
  double inverse(double area) const;

  double count_;
  double exponent_;
  double lowest_area_ = integral(1.5) - 1;
  double highest_area_ = integral(count_ + 0.5);
  /// A draw that falls at most so far below its rank is accepted without a test.
  double sure_distance_ = 2 - inverse(integral(2.5) - density(2));
};

}  // namespace cistern::data
