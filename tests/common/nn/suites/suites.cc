#include "tests/common/nn/suites/suites.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "common/base/error.h"
#include "tests/common/nn/suites/reference.h"

namespace cistern::nn::testing {
namespace {

constexpr double kTolerance = 5e-5;
constexpr size_t kMostDifferences = 1500;

struct Shape {
  uint32_t rows = 7;
  uint32_t dense = 3;
  uint32_t sparse = 2;
  uint32_t dim = 4;
};

// `layers` is YAML, to which a last layer `out` is added.
Job graph(const std::string& layers, const Shape& shape, const std::string& freeze = "", const std::string& rest = "") {
  return make_job(shape.dense, shape.sparse,
                  fmt::format("train: {{batch_size: {}, freeze: [{}]}}\n"
                              "model: {{embedding_dim: {}, layers: [{}, {{name: out, type: linear, units: 1}}]}}\n{}",
                              shape.rows, freeze, shape.dim, layers, rest));
}

Job dcn(const std::string& settings, uint32_t batch_size, const std::string& freeze = "") {
  return make_job(3, 3,
                  fmt::format("model: {{{}}}\ntrain: {{batch_size: {}, freeze: [{}]}}", settings, batch_size, freeze));
}

// Small models are checked against finite differences too.
void expect_match(Model& model, const Scenario& scenario) {
  const Outcome actual = scenario.run(model);
  EXPECT_EQ(difference(scenario, actual, reference_outcome(scenario), kTolerance), "");
  if (scenario.batch.rows < 10 && scenario.rows.size() + scenario.weights.size() <= kMostDifferences) {
    EXPECT_EQ(difference(scenario, actual, finite_differences(scenario), kTolerance), "");
  }
}

void check(const BackendFactory& backend, const Job& job) {
  SCOPED_TRACE(fmt::format("{} rows of\n{}", job.train.batch_size, plan_model(job).summary));
  expect_match(*make_model(job, backend(job)), smooth_scenario(job, job.train.batch_size));
}

// An embedding comes first, so that the gradient of the layers' input is checked too.
Job on_embedding(const std::string& layers, const Shape& shape = {}) {
  return graph("{name: e, type: embedding}, " + layers, shape);
}

constexpr const char* kSmallDcn = "embedding_dim: 4, cross_layers: 2, mlp: [6, 5], dropout: 0.25";
constexpr const char* kNormalizedDcn =
    "embedding_dim: 4, cross_layers: 2, mlp: [6, 5], dropout: 0.25, batch_norm: true";

}  // namespace

TEST_P(LayerSuite, EmbeddingPoolsByMeanOrSum) {
  for (const uint32_t dim : {1, 3, 16, 37}) {
    check(GetParam(), graph("{type: embedding}", {.dim = dim}));
    check(GetParam(), graph("{type: embedding, pooling: sum}", {.dim = dim}));
  }
}

TEST_P(LayerSuite, EmbeddingSumsGradientsOverRepeatsAndSharedTables) {
  const std::string tables = "tables: {shared: {columns: [s0, s3, s8], dim: 5}, s1: {dim: 16}}";
  check(GetParam(), graph("{type: embedding}", {.sparse = 9}, "", tables));
  check(GetParam(), graph("{type: embedding}", {.rows = 300, .sparse = 11}, "", tables));
  check(GetParam(), graph("{type: embedding}", {.rows = 4200, .dim = 2}));
}

TEST_P(LayerSuite, EmbeddingsMayShareOrLeaveOutColumns) {
  check(GetParam(), graph("{name: a, type: embedding, columns: [s1, s0]}, "
                          "{name: b, type: embedding, columns: [s1], pooling: sum}, {type: concat, inputs: [a, b]}",
                          {.sparse = 3}));
}

TEST_P(LayerSuite, EmbeddingOfOnlyEmptyCellsIsZeros) {
  const Job job = graph("{type: embedding}", {.rows = 1});
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Scenario scenario(job, 1, seed);
    if (scenario.batch.segments[1].count == 0) return expect_match(*make_model(job, GetParam()(job)), scenario);
  }
  FAIL() << "no scenario had an empty cell";
}

TEST_P(LayerSuite, Linear) {
  for (const uint32_t units : {1, 2, 5, 16, 33}) {
    check(GetParam(), on_embedding(fmt::format("{{type: linear, units: {}}}", units)));
  }
  check(GetParam(), graph("{type: linear, units: 3}", {.dense = 1, .sparse = 0}));
}

TEST_P(LayerSuite, LinearWithManyRowsInputsOrUnits) {
  check(GetParam(), on_embedding("{type: linear, units: 19}", {.rows = 1100, .dim = 9}));
  check(GetParam(), on_embedding("{type: linear, units: 70}", {.rows = 35, .dim = 555}));
  check(GetParam(), on_embedding("{type: linear, units: 5}", {.rows = 530, .dim = 135}));
  check(GetParam(), on_embedding("{type: linear, units: 1100}, {type: dropout}", {.rows = 35}));
}

TEST_P(LayerSuite, Relu) {
  check(GetParam(), on_embedding("{type: relu}"));
  check(GetParam(), on_embedding("{type: relu}", {.rows = 300, .dim = 67}));
}

TEST_P(LayerSuite, Dropout) {
  check(GetParam(), on_embedding("{type: dropout, rate: 0}"));
  check(GetParam(), on_embedding("{type: dropout, rate: 0.3}"));
  check(GetParam(), on_embedding("{type: dropout}", {.rows = 300, .dim = 67}));
}

TEST_P(LayerSuite, ActivationsInEveryOrder) {
  for (const std::string before : {"", "{type: linear, units: 21}, "}) {
    for (const std::string chain : {"{type: relu}", "{type: dropout}", "{type: relu}, {type: dropout}",
                                    "{type: dropout}, {type: relu}", "{type: dropout}, {type: dropout, rate: 0.2}"}) {
      check(GetParam(), on_embedding(before + chain));
    }
  }
}

TEST_P(LayerSuite, Cross) {
  for (const uint32_t layers : {1, 2, 3, 6, 9}) {
    check(GetParam(), on_embedding(fmt::format("{{type: cross, layers: {}}}", layers)));
  }
  check(GetParam(), on_embedding("{type: cross, layers: 6}", {.rows = 300, .dim = 67}));
  check(GetParam(), graph("{type: cross, layers: 2}", {.sparse = 0}));
}

TEST_P(LayerSuite, BatchNorm) {
  check(GetParam(), on_embedding("{type: batch_norm}"));
  check(GetParam(), on_embedding("{type: batch_norm}", {.rows = 300, .dim = 67}));
  check(GetParam(), graph("{type: batch_norm}", {.rows = 2, .sparse = 0}));
}

TEST_P(LayerSuite, BatchNormOfOneRowUsesAndKeepsTheRunningStatistics) {
  check(GetParam(), on_embedding("{type: batch_norm}", {.rows = 1}));
}

TEST_P(LayerSuite, BatchNormKeepsAVarianceThatIsSmallBesideTheMean) {
  const Job job = graph("{name: norm, type: batch_norm}", {.rows = 200, .sparse = 0});
  Scenario scenario(job, 200, 1);
  for (float& value : scenario.batch.dense) value += 1000;
  const size_t variance = scenario.start_of("norm.running_var");
  EXPECT_NEAR(scenario.run(*make_model(job, GetParam()(job))).weight_gradients[variance],
              reference_outcome(scenario).weight_gradients[variance], 1e-4);
}

TEST_P(LayerSuite, ConcatOfRepeatedAndNestedInputs) {
  check(GetParam(), on_embedding("{type: concat, inputs: [dense, e]}"));
  check(GetParam(), on_embedding("{type: concat, inputs: [e, dense, e]}"));
  check(GetParam(), on_embedding("{name: inner, type: concat, inputs: [dense, e]}, "
                                 "{name: side, type: linear, units: 2, inputs: dense}, "
                                 "{type: concat, inputs: [side, inner]}"));
}

// The backward pass goes from the last reader to the first, so `first` must add to a gradient that is there already.
TEST_P(LayerSuite, EveryLayerAddsToAnInputThatHasOtherReaders) {
  for (const std::string type :
       {"linear, units: 1", "linear, units: 18", "relu", "dropout", "cross, layers: 2", "batch_norm", "concat"}) {
    check(GetParam(), on_embedding(fmt::format("{{name: first, type: {}}}, {{type: concat, inputs: [first, e]}}", type),
                                   {.dim = 9}));
  }
}

TEST_P(LayerSuite, LossStaysFiniteForHugeLogits) {
  const Job job = graph("{type: concat}", {.sparse = 0});
  Scenario scenario(job, 7, 1);
  for (float& value : scenario.batch.dense) value *= 400;
  const Outcome expected = reference_outcome(scenario);
  ASSERT_GT(std::abs(std::ranges::max(expected.logits, {}, [](double logit) { return std::abs(logit); })), 100);
  EXPECT_EQ(difference(scenario, scenario.run(*make_model(job, GetParam()(job))), expected, kTolerance), "");
}

TEST_P(ModelSuite, DcnInEveryForm) {
  for (const char* settings : {kSmallDcn, kNormalizedDcn, "embedding_dim: 4, cross_layers: 0, mlp: [6]",
                               "embedding_dim: 4, cross_layers: 3, mlp: []", "cross_layers: 0, mlp: []"}) {
    check(GetParam(), dcn(settings, 7));
  }
  check(GetParam(), dcn("cross_layers: 6, mlp: [64, 32], dropout: 0.5", 150));
}

TEST_P(ModelSuite, BatchesOfAnySizeMayFollowEachOther) {
  const Job job = dcn(kNormalizedDcn, 40);
  const auto model = make_model(job, GetParam()(job));
  for (const uint32_t rows : {11, 40, 1, 39, 40}) expect_match(*model, smooth_scenario(job, rows));
}

TEST_P(ModelSuite, EachBatchBringsItsOwnIdsWeightsAndSeed) {
  const Job job = dcn("cross_layers: 1, mlp: [], embedding_dim: 5", 20);
  const Job with_dropout = on_embedding("{type: dropout}", {.rows = 20});
  for (const Job& each : {job, with_dropout}) {
    const auto model = make_model(each, GetParam()(each));
    for (uint64_t seed = 1; seed <= 4; ++seed) expect_match(*model, Scenario(each, 20, seed));
  }
}

TEST_P(ModelSuite, WhatIsFrozenGetsNoGradientButPassesOneOn) {
  for (const char* names : {"s1", "embedding", "cross", "linear1, linear2", "batch_norm1", "output",
                            "embedding, cross, linear1, batch_norm1"}) {
    check(GetParam(), dcn(kNormalizedDcn, 7, names));
  }
}

TEST_P(ModelSuite, ANanShowsInTheLossAndLeavesNoTrace) {
  const Job job = dcn("cross_layers: 0, mlp: [6, 5]", 7);
  const auto model = make_model(job, GetParam()(job));
  const Scenario healthy = smooth_scenario(job, 7);
  Scenario diverged = healthy;
  diverged.weights[diverged.start_of("linear1.weight")] = NAN;
  const Outcome outcome = diverged.run(*model);
  EXPECT_TRUE(std::isnan(outcome.loss));
  EXPECT_TRUE(std::isnan(outcome.logits[0]));
  expect_match(*model, healthy);
}

TEST_P(ModelSuite, MayMoveBetweenThreads) {
  const Job job = dcn(kSmallDcn, 20);
  const auto model = make_model(job, GetParam()(job));
  const Scenario scenario = smooth_scenario(job, 20);
  std::thread([&] { expect_match(*model, scenario); }).join();
  expect_match(*model, scenario);
}

}  // namespace cistern::nn::testing
