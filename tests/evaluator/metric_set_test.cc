#include "evaluator/metrics/metric_set.h"

#include <capnp/message.h>
#include <capnp/serialize-packed.h>
#include <gtest/gtest.h>
#include <kj/io.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "common/base/error.h"
#include "common/base/random.h"
#include "schema/metrics.capnp.h"

namespace cistern::eval {
namespace {

const std::vector<std::string> kNames{"auc", "logloss"};

struct Examples {
  std::vector<float> logits;
  std::vector<float> labels;
};

// Logits in center ± spread, on a grid if `levels` is set; the higher ones are more often positive.
Examples draw(size_t count, double center, double spread, uint64_t levels = 0) {
  Random random(count);
  Examples drawn;
  for (size_t i = 0; i < count; ++i) {
    const double rank = levels > 0 ? static_cast<double>(random.below(levels)) / levels : random.uniform();
    drawn.logits.push_back(static_cast<float>(center + spread * (2 * rank - 1)));
    drawn.labels.push_back(random.uniform() < rank ? 1 : 0);
  }
  return drawn;
}

MetricSet score(const Examples& examples, size_t begin = 0, size_t end = SIZE_MAX) {
  const size_t count = std::min(end, examples.logits.size()) - begin;
  MetricSet set(kNames);
  set.add(std::span(examples.logits).subspan(begin, count), std::span(examples.labels).subspan(begin, count));
  return set;
}

double auc(const MetricSet& set) { return set.results()[0].second.value_or(NAN); }
double logloss(const MetricSet& set) { return set.results()[1].second.value_or(NAN); }

// By its definition: the share of (positive, negative) pairs in the right order, ties counting half.
double auc_by_pairs(const Examples& examples) {
  std::vector<float> by_label[2];
  for (size_t i = 0; i < examples.logits.size(); ++i) by_label[examples.labels[i] == 1].push_back(examples.logits[i]);
  for (auto& logits : by_label) std::sort(logits.begin(), logits.end());
  double wins = 0;
  for (const float logit : by_label[1]) {
    const auto [first, last] = std::equal_range(by_label[0].begin(), by_label[0].end(), logit);
    wins += static_cast<double>(first - by_label[0].begin()) + static_cast<double>(last - first) / 2;
  }
  return wins / static_cast<double>(by_label[0].size() * by_label[1].size());
}

std::string edited(const std::string& serialized, const std::function<void(wire::MetricStates::Builder)>& edit) {
  kj::ArrayInputStream in(kj::arrayPtr(serialized.data(), serialized.size()).asBytes());
  capnp::MallocMessageBuilder message;
  message.setRoot(capnp::PackedMessageReader(in).getRoot<wire::MetricStates>());
  edit(message.getRoot<wire::MetricStates>());
  kj::VectorOutputStream out;
  capnp::writePackedMessage(out, message);
  return {out.getArray().asChars().begin(), out.getArray().size()};
}

TEST(Metrics, MatchScikitLearn) {
  // roc_auc_score and log_loss of scikit-learn 1.9 on the float64 sigmoid of these logits.
  const MetricSet set = score({{-2, -0.0F, 0, 0.5, 0.5, 3, -100, -1}, {0, 1, 0, 1, 0, 1, 1, 0}});
  EXPECT_EQ(set.samples(), 8U);
  EXPECT_DOUBLE_EQ(auc(set), 0.625);
  EXPECT_NEAR(logloss(set), 4.920859846091525, 1e-14);
  EXPECT_DOUBLE_EQ(probability(2), 0.8807970779778823);
  EXPECT_EQ(probability(-3e38F), 0);
}

TEST(Metrics, AreAbsentWhereUndefined) {
  for (const auto& [name, value] : MetricSet(kNames).results()) EXPECT_FALSE(value) << name;
  const MetricSet one_class = score({{0, 0}, {1, 1}});
  EXPECT_FALSE(one_class.results()[0].second);
  EXPECT_DOUBLE_EQ(logloss(one_class), std::log(2.0));
}

TEST(Metrics, KnowTheirNames) {
  EXPECT_TRUE(higher_is_better("auc"));
  EXPECT_FALSE(higher_is_better("logloss"));
  EXPECT_THROW(higher_is_better("f1"), BadInput);
  EXPECT_THROW(MetricSet({"auc", "f1"}), BadInput);
}

TEST(Metrics, AucIsExactWithTiesAndClusters) {
  for (const Examples& examples : {draw(20'000, 0, 5), draw(20'000, 0, 5, 7), draw(20'000, -3, 1e-5)}) {
    EXPECT_DOUBLE_EQ(auc(score(examples)), auc_by_pairs(examples));
  }
}

// Cuts the examples at random and merges the parts in a random order through three sets in between.
void expect_same_bits_when_divided(const Examples& examples, const std::string& expected, size_t parts) {
  Random random(parts);
  std::vector<size_t> cuts{0, examples.logits.size()};
  while (cuts.size() <= parts) cuts.push_back(random.below(examples.logits.size()));
  std::sort(cuts.begin(), cuts.end());
  std::vector<std::string> states;
  for (size_t i = 0; i < parts; ++i) states.push_back(score(examples, cuts[i], cuts[i + 1]).serialize());
  random.shuffle(std::span(states));
  MetricSet groups[] = {MetricSet(kNames), MetricSet(kNames), MetricSet(kNames)};
  for (const std::string& state : states) groups[random.below(3)].merge(state);
  MetricSet whole(kNames);
  for (const MetricSet& group : groups) whole.merge(group.serialize());
  EXPECT_TRUE(whole.serialize() == expected) << parts << " parts";
}

TEST(Metrics, MergeToTheSameBits) {
  const Examples examples = draw(5000, 0, 5, 3000);
  for (const size_t parts : {1, 2, 64, 500})
    expect_same_bits_when_divided(examples, score(examples).serialize(), parts);
}

TEST(Metrics, StayBoundedAndCloseBeyondAMillionScores) {
  // All within 1.5 ± 0.2, where the floats offer 3.4 million values.
  const Examples examples = draw(1'500'000, 1.5, 0.2);
  const MetricSet set = score(examples);
  const std::string state = set.serialize();
  edited(state, [](wire::MetricStates::Builder root) {
    const auto counts = root.getStates()[0].getCounts().asReader();
    EXPECT_EQ(counts.getDroppedBits(), 1);
    EXPECT_LE(counts.getScores().size(), 1U << 20);
  });
  EXPECT_NEAR(auc(set), auc_by_pairs(examples), 1e-7);
  expect_same_bits_when_divided(examples, state, 64);
  MetricSet mixed = score(examples, 0, 1000);
  mixed.merge(score(examples, 1000).serialize());
  EXPECT_TRUE(mixed.serialize() == state) << "an exact part and a coarse one";
}

TEST(Metrics, RefuseBadExamplesWhole) {
  MetricSet set(kNames);
  for (const Examples& bad : {Examples{{1, NAN}, {0, 1}}, Examples{{1, INFINITY}, {0, 1}}, Examples{{1, 2}, {0, 0.5}},
                              Examples{{1, 2}, {0}}}) {
    EXPECT_THROW(set.add(bad.logits, bad.labels), Error);
  }
  EXPECT_EQ(set.serialize(), MetricSet(kNames).serialize());
}

TEST(Metrics, RefuseMalformedStatesWhole) {
  MetricSet set = score(draw(2000, 0, 5));
  const std::string good = set.serialize();
  using Root = wire::MetricStates::Builder;
  const auto counts = [](Root root) { return root.getStates()[0].getCounts(); };
  std::vector<std::string> bad{
      good + "x",
      MetricSet({"auc"}).serialize(),
      MetricSet({"logloss", "auc"}).serialize(),
      edited(good, [](Root root) { root.setSamples(1999); }),
      edited(good, [](Root root) { root.setSamples(UINT64_MAX); }),
      edited(good, [](Root root) { root.getStates()[1].getSum().setHigh(UINT64_MAX); }),
      edited(good, [](Root root) { root.getStates()[1].initCounts(); }),
      edited(good, [&](Root root) { counts(root).setDroppedBits(1); }),
      edited(good, [&](Root root) { counts(root).setDroppedBits(40); }),
      edited(good, [&](Root root) { counts(root).getScores().set(9, 0); }),
      edited(good, [&](Root root) { counts(root).initNegatives(1); }),
  };
  for (size_t size = 0; size < good.size(); size += 97) bad.push_back(good.substr(0, size));
  bad.push_back(good.substr(0, good.size() - 1));
  for (size_t i = 0; i < bad.size(); ++i) EXPECT_THROW(set.merge(bad[i]), Error) << "case " << i;
  EXPECT_EQ(set.serialize(), good);
  set.merge(edited(good, [](Root) {}));
  EXPECT_EQ(set.samples(), 4000U);
}

}  // namespace
}  // namespace cistern::eval
