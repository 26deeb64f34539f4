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

// The CPU multiplies each distinct key once where there are four lookups or more, and sizes are multiples of 8.
TEST_P(LayerSuite, LinearThatAloneReadsAnEmbedding) {
  const auto layers = [](const char* inputs, uint32_t units, const char* pooling = "mean") {
    return fmt::format(
        "{{name: e, type: embedding, pooling: {}}}, {{type: concat, inputs: [{}]}}, "
        "{{name: l, type: linear, units: {}}}, {{type: dropout, rate: 0.2}}",
        pooling, inputs, units);
  };
  for (const char* inputs : {"e", "e, dense", "dense, e, dense"})
    check(GetParam(), graph(layers(inputs, 16), {.rows = 9, .sparse = 4, .dim = 8}));
  check(GetParam(), graph(layers("e, dense", 56), {.rows = 600, .dense = 13, .sparse = 5, .dim = 16}));
  check(GetParam(),
        graph(layers("dense, e", 24, "sum"), {.rows = 70, .sparse = 4, .dim = 8}, "", "tables: {s1: {dim: 56}}"));
  for (const char* frozen : {"s1", "e", "l"})
    check(GetParam(), graph(layers("e, dense", 16), {.rows = 40, .sparse = 4, .dim = 8}, frozen));
  check(GetParam(),
        graph(layers("e", 16), {.rows = 40, .sparse = 5, .dim = 8}, "", "tables: {t: {columns: [s0, s3]}}"));
  check(GetParam(),
        graph("{name: a, type: embedding}, {name: la, type: linear, units: 16}, {name: b, type: embedding}, "
              "{name: lb, type: linear, units: 32}, {type: concat, inputs: [la, lb]}",
              {.rows = 40, .sparse = 4, .dim = 8}));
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

TEST_P(LayerSuite, LinearWithoutBias) {
  check(GetParam(), on_embedding("{type: linear, units: 5, bias: false}"));
  check(GetParam(), on_embedding("{type: linear, units: 300, bias: false}, {type: relu}", {.rows = 11}));
}

TEST_P(LayerSuite, ArithmeticOnEqualRepeatedAndSingleColumnInputs) {
  for (const char* type : {"add", "subtract", "multiply"}) {
    for (const uint32_t units : {1, 22}) {
      for (const char* inputs : {"e, other", "other, e"}) {
        check(GetParam(),
              on_embedding(fmt::format("{{name: other, type: linear, units: {}}}, {{type: {}, inputs: [{}]}}", units,
                                       type, inputs),
                           {.rows = 5, .dim = 11}));
      }
    }
  }
  check(GetParam(), on_embedding("{type: multiply, inputs: [e, e]}", {.rows = 300, .dim = 67}));
  check(GetParam(), on_embedding("{name: one, type: sum}, {type: add, inputs: [one, e, dense, e]}", {.dense = 8}));
}

TEST_P(LayerSuite, BiasAndWeightMultiply) {
  for (const char* layer :
       {"{name: x, type: bias}", "{name: x, type: weight_multiply}", "{name: x, type: weight_multiply, dim: 11}"}) {
    check(GetParam(), on_embedding(layer));
    check(GetParam(), on_embedding(layer, {.rows = 900, .dim = 19}));
    check(GetParam(), graph(layer, {.dense = 1, .sparse = 0}));
    check(GetParam(), graph(std::string("{type: embedding}, ") + layer, {}, "x"));
  }
}

TEST_P(LayerSuite, Slice) {
  for (const char* options : {"first: 3", "count: 1", "first: 2, count: 19", "every: 11, count: 10",
                              "every: 11, first: 10", "every: 1", "every: 3, first: 1, count: 1"}) {
    check(GetParam(), on_embedding(fmt::format("{{type: slice, {}}}", options), {.sparse = 3, .dim = 11}));
  }
}

TEST_P(LayerSuite, SumAndMean) {
  for (const char* type : {"sum", "mean"}) {
    for (const char* options : {"", "dim: 2", "dim: 10", "dim: 40", "every: 10", "every: 20, dim: 5"}) {
      check(GetParam(), on_embedding(fmt::format("{{type: {}, {}}}", type, options), {.sparse = 4, .dim = 10}));
    }
  }
}

TEST_P(LayerSuite, FmAndInteraction) {
  for (const char* type : {"fm", "interaction"}) {
    for (const Shape& shape :
         {Shape{.dim = 1}, {.sparse = 3}, {.sparse = 4, .dim = 19}, {.rows = 70, .sparse = 27, .dim = 8}}) {
      check(GetParam(), on_embedding(fmt::format("{{type: {}, dim: {}}}", type, shape.dim), shape));
    }
  }
}

TEST_P(LayerSuite, SigmoidAndSoftmax) {
  for (const char* layer : {"{type: sigmoid}", "{type: softmax}"}) {
    check(GetParam(), on_embedding(layer));
    check(GetParam(), on_embedding(layer, {.rows = 300, .dim = 9}));
    const Job job = graph(layer, {.sparse = 0});
    Scenario huge(job, 7, 1);
    for (float& value : huge.batch.dense) value *= 300;
    EXPECT_EQ(difference(huge, huge.run(*make_model(job, GetParam()(job))), reference_outcome(huge), kTolerance), "");
  }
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
       {"linear, units: 1", "linear, units: 18", "relu", "dropout", "cross, layers: 2", "batch_norm", "concat", "bias",
        "weight_multiply, dim: 2", "slice, every: 9, first: 4", "sum", "mean, dim: 3, every: 9", "fm, dim: 6",
        "interaction, dim: 6", "sigmoid", "softmax", "subtract, inputs: [e, e]", "multiply, inputs: [e, e]"}) {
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

TEST_P(ModelSuite, EachNamedTypeWithAnyColumnsAndLabels) {
  for (const char* type :
       {"dcn", "dcn_v2", "dcn_v2, cross_rank: 3", "deepfm", "dlrm, bottom_mlp: 5", "wide_deep", "logistic"}) {
    const std::string rest =
        fmt::format("train: {{batch_size: 6}}\nmodel: {{embedding_dim: 3, mlp: [5], type: {}", type);
    check(GetParam(), make_job(2, 3, rest + "}"));
    check(GetParam(), make_job(0, 2, rest + ", pooling: sum}"));
    check(GetParam(), make_job(2, 3, rest + ", label_weights: {b: 0.25, c: 3}}", kThreeLabels));
  }
  check(GetParam(), make_job(2, 3, "model: {type: wide_deep, mlp: 5}\ntables: {s1: {dim: 2}}\ntrain: {batch_size: 6}"));
}

TEST_P(ModelSuite, RegressionAndSampleWeightsEachAlone) {
  for (const char* data : {"regression: label", "weight: w"}) {
    const Job job = make_job(2, 2, "model: {type: logistic}\ntrain: {batch_size: 300}", data);
    const auto model = make_model(job, GetParam()(job));
    for (const uint32_t rows : {300, 7, 300, 300}) expect_match(*model, Scenario(job, rows, rows));
  }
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
