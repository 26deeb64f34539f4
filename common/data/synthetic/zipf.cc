#include "common/data/synthetic/zipf.h"

#include <algorithm>
#include <cmath>

namespace cistern::data {
namespace {

/// An exponent so near 1 is taken as 1, where the integral is a logarithm.
bool is_one(double exponent) { return std::abs(exponent - 1) < 1e-6; }

}  // namespace

Zipf::Zipf(uint64_t count, double exponent)
    : count_(static_cast<double>(count)), exponent_(is_one(exponent) ? 1 : exponent) {}

uint64_t Zipf::operator()(Random& random) const {
  for (;;) {
    const double area = highest_area_ + random.uniform() * (lowest_area_ - highest_area_);
    const double point = inverse(area);
    const double rank = std::clamp(std::floor(point + 0.5), 1.0, count_);
    if (rank - point <= sure_distance_ || area >= integral(rank + 0.5) - density(rank)) {
      return static_cast<uint64_t>(rank);
    }
  }
}

double Zipf::density(double rank) const { return std::pow(rank, -exponent_); }

double Zipf::integral(double rank) const {
  return exponent_ == 1 ? std::log(rank) : (std::pow(rank, 1 - exponent_) - 1) / (1 - exponent_);
}

double Zipf::inverse(double area) const {
  return exponent_ == 1 ? std::exp(area) : std::pow(std::max(1 + area * (1 - exponent_), 0.0), 1 / (1 - exponent_));
}

}  // namespace cistern::data
