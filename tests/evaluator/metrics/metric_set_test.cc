#include "evaluator/metrics/metric_set.h"

#include <capnp/message.h>
#include <capnp/serialize-packed.h>
#include <gtest/gtest.h>
#include <kj/io.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "common/base/error.h"
#include "common/base/random.h"
#include "evaluator/metrics/exact_sum.h"
#include "schema/metrics.capnp.h"

namespace cistern::eval {
namespace {

using Names = std::vector<std::string>;

const Names kAll{"auc", "logloss", "accuracy", "rmse", "calibration", "gauc"};
const std::vector<LabelColumn> kOneLabel{{"y"}};

struct Data {
  std::vector<float> outputs;
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<uint64_t> groups;

  Examples rows(size_t begin = 0, size_t end = SIZE_MAX) const {
    const auto cut = [=](const auto& all) {
      return std::span(all).first(std::min(end, all.size())).subspan(std::min(begin, all.size()));
    };
    return {cut(outputs), cut(labels), cut(weights), cut(groups)};
  }
};

// Logits in center ± spread, on a grid if `levels` is set; the higher ones are more often positive.
Data draw(size_t count, double center, double spread, uint64_t levels = 0) {
  Random random(count);
  Data drawn;
  for (size_t i = 0; i < count; ++i) {
    const double rank = levels > 0 ? static_cast<double>(random.below(levels)) / levels : random.uniform();
    drawn.outputs.push_back(static_cast<float>(center + spread * (2 * rank - 1)));
    drawn.labels.push_back(random.uniform() < rank ? 1 : 0);
    drawn.weights.push_back(static_cast<float>(std::exp(8 * random.uniform() - 4)));
    drawn.groups.push_back(random.below(count / 20));
  }
  return drawn;
}

MetricSet score(const Examples& examples, const Names& names = kAll,
                const std::vector<LabelColumn>& labels = kOneLabel) {
  MetricSet set(names, labels);
  set.add(examples);
  return set;
}

// NaN stands for undefined.
std::map<std::string, double> figures(const MetricSet& set) {
  std::map<std::string, double> values;
  for (const auto& [name, value] : set.results()) values[name] = value.value_or(NAN);
  return values;
}

// By its definition: the weight of the (positive, negative) pairs in the right order, ties counting half.
double auc_by_pairs(const Data& data) {
  std::vector<std::pair<float, float>> negatives;
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    if (data.labels[i] == 0) negatives.emplace_back(data.outputs[i], data.weights[i]);
  }
  std::sort(negatives.begin(), negatives.end());
  std::vector<long double> below{0};
  for (const auto& negative : negatives) below.push_back(below.back() + negative.second);
  long double wins = 0;
  long double positives = 0;
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    if (data.labels[i] == 0) continue;
    const auto [first, last] = std::equal_range(negatives.begin(), negatives.end(), std::pair{data.outputs[i], 0.0F},
                                                [](const auto& a, const auto& b) { return a.first < b.first; });
    wins += data.weights[i] * (below[first - negatives.begin()] + below[last - negatives.begin()]) / 2;
    positives += data.weights[i];
  }
  return static_cast<double>(wins / (positives * below.back()));
}

double gauc_by_pairs(const Data& data) {
  std::map<uint64_t, Data> groups;
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    Data& group = groups[data.groups[i]];
    group.outputs.push_back(data.outputs[i]);
    group.labels.push_back(data.labels[i]);
    group.weights.push_back(data.weights[i]);
  }
  double sum = 0;
  double total = 0;
  for (const auto& [id, group] : groups) {
    const double auc = auc_by_pairs(group);
    if (std::isnan(auc)) continue;
    for (const float weight : group.weights) {
      sum += weight * auc;
      total += weight;
    }
  }
  return sum / total;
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

void expect_figures(const MetricSet& set, const std::vector<double>& expected) {
  const Figures found = set.results();
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i)
    EXPECT_NEAR(found[i].second.value_or(NAN), expected[i], 1e-14) << found[i].first;
}

TEST(Metrics, MatchScikitLearn) {
  // From scikit-learn 1.9, on the float64 sigmoid of these logits.
  Data data{{-2, -0.0F, 0, 0.5, 0.5, 3, -100, -1}, {0, 1, 0, 1, 0, 1, 1, 0}, {}, {7, 7, 7, 0, 0, 9, 0, 7}};
  expect_figures(score(data.rows()),
                 {0.625, 4.920859846091525, 0.625, 0.5146334391815438, 0.8964092831545638, 0.5833333333333334});
  data.weights = {1, 0.25, 3, 2, 0.5, 100'000, 8, 0};
  expect_figures(score(data.rows()), {0.999917786204692, 0.051501395877062546, 0.9999125129043466, 0.04839342025097031,
                                      0.9525094981113772, 0.251271186440678});
  EXPECT_DOUBLE_EQ(prediction(2, LabelKind::kBinary), 0.8807970779778823);
  EXPECT_EQ(prediction(-3e38F, LabelKind::kBinary), 0);
}

TEST(Metrics, AreAbsentWhereUndefined) {
  for (const auto& [name, value] : MetricSet(kAll, kOneLabel).results()) EXPECT_FALSE(value) << name;
  for (const auto& [name, value] : score(Data{{0, 1}, {0, 1}, {0, 0}, {1, 1}}.rows()).results())
    EXPECT_FALSE(value) << name;
  const auto no_positive = figures(score(Data{{0, 0}, {0, 0}, {}, {1, 1}}.rows()));
  for (const char* name : {"auc", "gauc", "calibration"}) EXPECT_TRUE(std::isnan(no_positive.at(name))) << name;
  EXPECT_DOUBLE_EQ(no_positive.at("logloss"), std::log(2.0));
}

TEST(Metrics, GoToTheLabelsThatTheySuit) {
  const std::vector<LabelColumn> labels{{"stars", LabelKind::kRegression}, {"click"}};
  const MetricSet set = score(Data{{-3, 0, -1, 2}, {-6, 0, -5, 1}}.rows(), {"calibration", "auc", "rmse"}, labels);
  Names names;
  for (const auto& figure : set.results()) names.push_back(figure.first);
  EXPECT_EQ(names, (Names{"stars/calibration", "click/calibration", "click/auc", "stars/rmse", "click/rmse"}));
  EXPECT_DOUBLE_EQ(figures(set).at("stars/calibration"), 4.0 / 11);
  EXPECT_DOUBLE_EQ(figures(set).at("stars/rmse"), std::sqrt(12.5));
  EXPECT_EQ(figures(set).at("click/auc"), 1);
  EXPECT_EQ(set.samples(), 2U);

  EXPECT_TRUE(set.goal().figure == "click/auc" && set.goal().higher_is_better);
  EXPECT_FALSE(MetricSet({"rmse"}, labels).goal().higher_is_better);
  EXPECT_EQ(MetricSet({"calibration"}, labels).goal().figure, "");
  EXPECT_THROW(MetricSet({"auc"}, {labels[0]}), BadInput);
  EXPECT_THROW(MetricSet({"auc", "f1"}, labels), BadInput);
}

TEST(Metrics, AucsAreExactWithTiesAndClusters) {
  for (const Data& data : {draw(20'000, 0, 5), draw(20'000, 0, 5, 7), draw(20'000, -3, 1e-5)}) {
    expect_figures(score(data.rows(), {"auc", "gauc"}), {auc_by_pairs(data), gauc_by_pairs(data)});
  }
}

TEST(ExactSum, LosesNothing) {
  ExactSum sum;
  for (const double term : {1e308, 5e-324, -0.1, -1e308, 0.1}) sum.add(term);
  EXPECT_EQ(sum.value(), 5e-324);
  sum.add(-3.5);
  ExactSum twice;
  twice.add(sum.digits());
  twice.add(sum.digits());
  EXPECT_EQ(twice.value(), -7);
}

// Cuts the rows at random and merges the parts in a random order through three sets in between.
void expect_same_bits_when_divided(const Data& data, const Names& names, const std::string& expected, size_t parts) {
  Random random(parts);
  std::vector<size_t> cuts{0, data.outputs.size()};
  while (cuts.size() <= parts) cuts.push_back(random.below(data.outputs.size()));
  std::sort(cuts.begin(), cuts.end());
  std::vector<std::string> states;
  for (size_t i = 0; i < parts; ++i) states.push_back(score(data.rows(cuts[i], cuts[i + 1]), names).serialize());
  random.shuffle(std::span(states));
  std::vector<MetricSet> between;
  while (between.size() < 3) between.emplace_back(names, kOneLabel);
  for (const std::string& state : states) between[random.below(3)].merge(state);
  MetricSet whole(names, kOneLabel);
  for (const MetricSet& set : between) whole.merge(set.serialize());
  EXPECT_TRUE(whole.serialize() == expected) << parts << " parts";
}

TEST(Metrics, MergeToTheSameBits) {
  const Data data = draw(5000, 0, 5, 3000);
  for (const size_t parts : {1, 2, 64, 500})
    expect_same_bits_when_divided(data, kAll, score(data.rows()).serialize(), parts);
}

// Also when a part within the limit meets one beyond it.
void expect_same_bits_beyond_the_limit(const Data& data, const Names& names, const MetricSet& whole) {
  const std::string state = whole.serialize();
  expect_same_bits_when_divided(data, names, state, 8);
  MetricSet mixed = score(data.rows(0, 1000), names);
  mixed.merge(score(data.rows(1000), names).serialize());
  EXPECT_TRUE(mixed.serialize() == state);
}

TEST(Metrics, AucStatesItsErrorBeyondAMillionScores) {
  // All within 1.5 ± 0.2, where the floats offer 3.4 million values.
  const Data data = draw(1'500'000, 1.5, 0.2);
  const MetricSet set = score(data.rows(), {"auc"});
  const auto found = figures(set);
  EXPECT_NEAR(found.at("auc"), auc_by_pairs(data), found.at("auc_error"));
  EXPECT_LT(found.at("auc_error"), 1e-6);
  expect_same_bits_beyond_the_limit(data, {"auc"}, set);
}

TEST(Metrics, AucsStatedErrorHoldsAtItsWorst) {
  // 256 labels leave each 4,096 bins. Each positive lies one float above a negative, and so shares its bin.
  constexpr size_t kLabels = 256;
  Data data;
  for (uint32_t i = 0; i < 8192; ++i) {
    data.outputs.push_back(1 + static_cast<float>(i) * 0x1p-23F);
    data.labels.push_back(static_cast<float>(i % 2));
    data.weights.push_back(1);
  }
  Data wide;
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    wide.outputs.insert(wide.outputs.end(), kLabels, data.outputs[i]);
    wide.labels.insert(wide.labels.end(), kLabels, data.labels[i]);
  }
  const auto found = figures(score(wide.rows(), {"auc"}, std::vector(kLabels, kOneLabel[0])));
  EXPECT_GT(found.at("y/auc_error"), 0);
  EXPECT_DOUBLE_EQ(found.at("y/auc") + found.at("y/auc_error"), auc_by_pairs(data));
}

TEST(Metrics, GroupedAucSamplesWholeGroupsBeyondItsLimit) {
  const Data data = draw(2'200'000, 0, 5);
  const MetricSet set = score(data.rows(), {"gauc"});
  const auto found = figures(set);
  EXPECT_NEAR(found.at("gauc_share"), 0.5, 0.01);
  // A group's AUC has a deviation of about 0.2, and 55,000 of them are left out.
  EXPECT_NEAR(found.at("gauc"), gauc_by_pairs(data), 0.003);
  expect_same_bits_beyond_the_limit(data, {"gauc"}, set);

  Data one_group = data;
  one_group.groups.assign(data.groups.size(), 0);
  const auto too_large = figures(score(one_group.rows(), {"gauc"}));
  EXPECT_TRUE(std::isnan(too_large.at("gauc")));
  EXPECT_EQ(too_large.at("gauc_share"), 0);
}

TEST(Metrics, RefuseBadExamplesWhole) {
  MetricSet set(kAll, kOneLabel);
  const std::vector<uint64_t> groups{1, 1};
  for (const Data& bad : {Data{{1, NAN}, {0, 1}, {}, groups}, Data{{1, INFINITY}, {0, 1}, {}, groups},
                          Data{{1, 2}, {0, 0.5}, {}, groups}, Data{{1, 2}, {0}, {}, groups}, Data{{1, 2}, {0, 1}},
                          Data{{1, 2}, {0, 1}, {1}, groups}, Data{{1, 2}, {0, 1}, {1, -1}, groups},
                          Data{{1, 2}, {0, 1}, {1, NAN}, groups}, Data{{1, 2}, {0, 1}, {1, 1e12}, groups}}) {
    EXPECT_THROW(set.add(bad.rows()), Error);
  }
  EXPECT_EQ(set.serialize(), MetricSet(kAll, kOneLabel).serialize());
}

TEST(Metrics, RefuseMalformedStatesWhole) {
  MetricSet set = score(draw(500, 0, 5).rows());
  const std::string good = set.serialize();
  using Root = wire::MetricStates::Builder;
  const auto histogram = [](Root root) { return root.getStates()[0].getHistogram(); };
  const auto groups = [](Root root) { return root.getStates()[5].getGroups(); };
  std::vector<std::string> bad{
      good + "x",
      MetricSet({"auc"}, kOneLabel).serialize(),
      MetricSet(Names(kAll.rbegin(), kAll.rend()), kOneLabel).serialize(),
      edited(good, [](Root root) { root.setSamples(501); }),
      edited(good, [](Root root) { root.setSamples(UINT64_MAX); }),
      edited(good, [](Root root) { root.getStates()[1].getRatio().getNumerator().set(3, INT64_MAX); }),
      edited(good, [](Root root) { root.getStates()[1].getRatio().initDenominator(2); }),
      edited(good, [](Root root) { root.getStates()[1].initHistogram(); }),
      edited(good, [&](Root root) { histogram(root).setDroppedBits(1); }),
      edited(good, [&](Root root) { histogram(root).setDroppedBits(40); }),
      edited(good, [&](Root root) { histogram(root).getScores().set(9, 0); }),
      edited(good, [&](Root root) { histogram(root).getPositives().set(0, UINT64_MAX); }),
      edited(good, [&](Root root) { histogram(root).initNegatives(1); }),
      edited(good, [&](Root root) { groups(root).setLevel(1); }),
      edited(good, [&](Root root) { groups(root).initEntries(1); }),
      edited(good, [&](Root root) { groups(root).getEntries().set(0, UINT64_MAX); }),
  };
  for (size_t size = 0; size < good.size(); size += 97) bad.push_back(good.substr(0, size));
  bad.push_back(good.substr(0, good.size() - 1));
  for (size_t i = 0; i < bad.size(); ++i) EXPECT_THROW(set.merge(bad[i]), Error) << "case " << i;
  EXPECT_EQ(set.serialize(), good);
  set.merge(edited(good, [](Root) {}));
  EXPECT_EQ(set.samples(), 1000U);
}

}  // namespace
}  // namespace cistern::eval
