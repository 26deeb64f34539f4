// The area under the ROC curve, from the numbers of positives and negatives at each distinct logit.
//
// Beyond kMaxBins distinct logits, the fewest low bits are dropped that make them fit. A union never needs fewer than
// one of its parts, so the state depends only on the examples and not on how they were divided or merged.
#include <algorithm>
#include <bit>
#include <vector>

#include "common/base/error.h"
#include "evaluator/metrics/metric.h"

namespace cistern::eval {
namespace {

constexpr size_t kMaxBins = size_t{1} << 20;
constexpr unsigned kMaxDroppedBits = 12;  // What is left of 32 bits then always fits.

struct Bin {
  uint32_t score;
  uint64_t positives;
  uint64_t negatives;
};

struct Histogram {
  unsigned dropped_bits = 0;
  std::vector<Bin> bins;  // Ascending and distinct.
};

// Unsigned integers in the order of the floats, with -0 as 0.
uint32_t ordered_bits(float logit) {
  constexpr uint32_t kSign = 1U << 31;
  const auto bits = std::bit_cast<uint32_t>(logit == 0 ? 0.0F : logit);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

// Drops more bits from sorted bins, and joins those that are then equal.
void coarsen(Histogram& histogram, unsigned more_bits) {
  std::vector<Bin>& bins = histogram.bins;
  size_t kept = 0;
  for (Bin bin : bins) {
    bin.score >>= more_bits;
    if (kept > 0 && bins[kept - 1].score == bin.score) {
      bins[kept - 1].positives += bin.positives;
      bins[kept - 1].negatives += bin.negatives;
    } else {
      bins[kept++] = bin;
    }
  }
  bins.resize(kept);
  histogram.dropped_bits += more_bits;
}

void make_fit(Histogram& sorted) {
  coarsen(sorted, 0);
  while (sorted.bins.size() > kMaxBins) coarsen(sorted, 1);
}

Histogram unite(Histogram finer, Histogram coarser) {
  if (finer.dropped_bits > coarser.dropped_bits) std::swap(finer, coarser);
  if (finer.dropped_bits < coarser.dropped_bits) coarsen(finer, coarser.dropped_bits - finer.dropped_bits);
  Histogram both{coarser.dropped_bits, std::vector<Bin>(finer.bins.size() + coarser.bins.size())};
  std::ranges::merge(finer.bins, coarser.bins, both.bins.begin(), {}, &Bin::score, &Bin::score);
  make_fit(both);
  return both;
}

Histogram read_histogram(wire::ScoreCounts::Reader in, uint64_t samples) {
  const auto scores = in.getScores();
  const auto positives = in.getPositives();
  const auto negatives = in.getNegatives();
  Histogram histogram{in.getDroppedBits()};
  if (histogram.dropped_bits > kMaxDroppedBits || scores.size() > kMaxBins || positives.size() != scores.size() ||
      negatives.size() != scores.size()) {
    throw Error("the AUC's counts have an impossible shape");
  }
  histogram.bins.reserve(scores.size());
  __uint128_t total = 0;
  for (unsigned i = 0; i < scores.size(); ++i) {
    const Bin bin{scores[i], positives[i], negatives[i]};
    if ((i > 0 && bin.score <= histogram.bins.back().score) || bin.score > UINT32_MAX >> histogram.dropped_bits) {
      throw Error("the AUC's scores are out of order or range");
    }
    total += __uint128_t{bin.positives} + bin.negatives;
    histogram.bins.push_back(bin);
  }
  if (total != samples) throw Error("the AUC's counts do not add up to its {} examples", samples);
  return histogram;
}

class Auc final : public Metric {
 public:
  void add(std::span<const float> logits, std::span<const float> labels) override {
    Histogram batch;
    batch.bins.reserve(logits.size());
    for (size_t i = 0; i < logits.size(); ++i) {
      batch.bins.push_back({ordered_bits(logits[i]), labels[i] == 1, labels[i] != 1});
    }
    std::ranges::sort(batch.bins, {}, &Bin::score);
    make_fit(batch);
    push(std::move(batch));
  }

  void write(wire::MetricState::Builder out) const override {
    const Histogram all = whole();
    auto counts = out.initCounts();
    counts.setDroppedBits(all.dropped_bits);
    auto scores = counts.initScores(all.bins.size());
    auto positives = counts.initPositives(all.bins.size());
    auto negatives = counts.initNegatives(all.bins.size());
    for (unsigned i = 0; i < all.bins.size(); ++i) {
      scores.set(i, all.bins[i].score);
      positives.set(i, all.bins[i].positives);
      negatives.set(i, all.bins[i].negatives);
    }
  }

  std::function<void()> prepare_merge(wire::MetricState::Reader in, uint64_t samples) override {
    if (!in.isCounts()) throw Error("the AUC holds no counts");
    return [this, added = read_histogram(in.getCounts(), samples)]() mutable { push(std::move(added)); };
  }

  std::optional<double> result(uint64_t samples) const override {
    const Histogram all = whole();
    uint64_t negatives = 0;
    __uint128_t half_wins = 0;  // A positive scores two over each negative below it, and one over each that it ties.
    for (const Bin& bin : all.bins) {
      half_wins += __uint128_t{bin.positives} * (2 * negatives + bin.negatives);
      negatives += bin.negatives;
    }
    const __uint128_t pairs = __uint128_t{samples - negatives} * negatives;
    if (pairs == 0) return std::nullopt;
    return static_cast<double>(half_wins) / static_cast<double>(2 * pairs);
  }

 private:
  void push(Histogram added) {
    while (!runs_.empty() && runs_.back().bins.size() <= 2 * added.bins.size()) {
      added = unite(std::move(runs_.back()), std::move(added));
      runs_.pop_back();
    }
    runs_.push_back(std::move(added));
  }

  Histogram whole() const {
    Histogram all;
    for (auto run = runs_.rbegin(); run != runs_.rend(); ++run) all = unite(*run, std::move(all));
    return all;
  }

  // Each has under half the bins of the one before, so a small addition does not rewrite a large state.
  std::vector<Histogram> runs_;
};

}  // namespace

std::unique_ptr<Metric> make_auc() { return std::make_unique<Auc>(); }

}  // namespace cistern::eval
