#include <gtest/gtest.h>

#include "common/base/error.h"
#include "common/nn/backend.h"
#include "common/nn/program.h"
#include "common/nn/shorthand.h"
#include "tests/common/nn/suites/scenario.h"
#include "tests/support/support.h"

namespace cistern::nn::testing {
namespace {

using cistern::testing::bad_input_message;
using cistern::testing::error_message;
using Lines = std::vector<std::string>;

constexpr const char* kDcn =
    "model: {embedding_dim: 7, cross_layers: 3, mlp: [100, 4], dropout: 0.5, batch_norm: true}\n";

ModelPlan plan(const std::string& yaml) { return plan_model(make_job(2, 2, yaml)); }

Lines describe(const std::vector<TableSpec>& specs) {
  Lines lines;
  for (const TableSpec& spec : specs) {
    lines.push_back(fmt::format("{} {} {:.3g}+-{:.3g} {}", spec.name, spec.is_dense() ? spec.dense_size : spec.dim,
                                spec.init.center, spec.init.spread, spec.optimizer.type));
  }
  return lines;
}

Lines frozen(const std::string& names) {
  const ModelPlan result = plan(kDcn + fmt::format("train: {{freeze: [{}]}}", names));
  Lines lines;
  for (const auto* specs : {&result.tables, &result.tensors}) {
    for (const TableSpec& spec : *specs) {
      if (spec.optimizer.type == "frozen") lines.push_back(spec.name);
    }
  }
  return lines;
}

TEST(Plan, ListsParametersThenBuffersWithTheirStarts) {
  const ModelPlan result = plan(kDcn + std::string("sparse_optimizer: {type: adagrad}"));
  EXPECT_EQ(describe(result.tables), (Lines{"s0 7 0+-0.01 adagrad", "s1 7 0+-0.01 adagrad"}));
  EXPECT_EQ(
      describe(result.tensors),
      (Lines{"cross.weight 48 0+-0.25 adam", "cross.bias 48 0+-0 adam", "linear1.weight 1600 0+-0.25 adam",
             "linear1.bias 100 0+-0.25 adam", "batch_norm1.weight 100 1+-0 adam", "batch_norm1.bias 100 0+-0 adam",
             "linear2.weight 400 0+-0.1 adam", "linear2.bias 4 0+-0.1 adam", "batch_norm2.weight 4 1+-0 adam",
             "batch_norm2.bias 4 0+-0 adam", "output.weight 20 0+-0.224 adam", "output.bias 1 0+-0.224 adam",
             "batch_norm1.running_mean 100 0+-0 average", "batch_norm1.running_var 100 1+-0 average",
             "batch_norm2.running_mean 4 0+-0 average", "batch_norm2.running_var 4 1+-0 average"}));
  EXPECT_EQ(result.tensors.back().optimizer.lr, 0.1);
  EXPECT_EQ(result.weight_floats - result.parameter_floats, 2 * 112 + 2 * 16);
}

TEST(Plan, SummarizesTheGraphThatDcnStandsFor) {
  EXPECT_EQ(plan("model: {cross_layers: 2, mlp: [64], dropout: 0.1}\ntrain: {freeze: [s1, cross]}").summary,
            "layer      type       inputs            columns  parameters\n"
            "embedding  embedding  2 sparse columns       32              1 frozen table\n"
            "dense      input                              2\n"
            "features   concat     embedding, dense       34\n"
            "cross      cross      features               34         136  frozen\n"
            "linear1    linear     features               64       2,240\n"
            "relu1      relu       linear1                64\n"
            "dropout1   dropout    relu1                  64\n"
            "towers     concat     cross, dropout1        98\n"
            "output     linear     towers                  1          99\n"
            "2,475 dense parameters and 2 embedding tables");
}

TEST(Plan, FreezesLayersAndTablesByName) {
  EXPECT_EQ(frozen(""), Lines{});
  EXPECT_EQ(frozen("s1, linear2"), (Lines{"s1", "linear2.weight", "linear2.bias"}));
  EXPECT_EQ(frozen("embedding"), (Lines{"s0", "s1"}));
  EXPECT_EQ(frozen("batch_norm1"),
            (Lines{"batch_norm1.weight", "batch_norm1.bias", "batch_norm1.running_mean", "batch_norm1.running_var"}));
  EXPECT_EQ(bad_input_message([] { frozen("linaer1"); }),
            "train.freeze: unknown layer or table 'linaer1'; the nearest is 'linear1'");
  EXPECT_TRUE(
      bad_input_message([] { frozen("relu1"); }).starts_with("train.freeze: the relu layer 'relu1' has no weights"));
}

TEST(Plan, RefusesABadGraphNamingTheLineAndTheLayer) {
  const std::pair<const char*, const char*> cases[] = {
      {"{name: x, type: lienar}", "unknown type 'lienar'; the nearest is 'linear'"},
      {"{name: x, type: linear}", "linear needs the option units"},
      {"{name: x, type: linear, unit: 1}", "unknown option 'unit'; the nearest is 'units'"},
      {"{name: x, type: relu, input: e}", "unknown option 'input'; the nearest is 'inputs'"},
      {"{name: x, type: linear, units: 0}", "units must be a whole number from 1 to 1048576, not '0'"},
      {"{name: x, type: linear, units: [1, 2]}", "units takes one value, not 2"},
      {"{name: x, type: linear, units: 1, inputs: [e, dense]}", "linear takes one input, not 2"},
      {"{name: x, type: linear, units: 1, inputs: ee}", "unknown input 'ee'; the nearest is 'e'"},
      {"{name: x, type: relu, inputs: x}", "unknown input 'x'"},
      {"{name: x, type: dropout, rate: 1}", "rate must be at least 0 and below 1, not '1'"},
      {"{name: x, type: cross, layers: 65}", "layers must be a whole number from 1 to 64"},
      {"{name: x, type: embedding, columns: [s00]}", "unknown sparse column 's00'; the nearest is 's0'"},
      {"{name: x, type: embedding, pooling: max}", "pooling must be mean or sum, not 'max'"},
      {"{name: x, type: embedding, inputs: e}", "embedding reads the batch and takes no inputs"},
      {"{name: x, type: linear, units: 2}", "the last layer must have a column for each label, so 1, not 2"},
      {"{name: x, type: linear, units: 1, bias: 2}", "bias must be true or false, not '2'"},
      {"{name: x, type: add}", "add takes two inputs or more, not 1"},
      {"{name: x, type: multiply, inputs: [e, e, e]}", "multiply takes two inputs, not 3"},
      {"{name: x, type: add, inputs: [dense, e]}",
       "its inputs must be equally wide or have 1 column, but e has 32 and dense has 2"},
      {"{name: x, type: slice, every: 5}", "every must divide the 32 columns of its input, and 5 does not"},
      {"{name: x, type: slice, first: 32}", "first must be a whole number from 0 to 31, not '32'"},
      {"{name: x, type: slice, every: 8, first: 6, count: 3}", "count must be a whole number from 1 to 2, not '3'"},
      {"{name: x, type: sum, every: 8, dim: 16}", "dim must divide the 8 columns of a run, and 16 does not"},
      {"{name: x, type: fm}", "fm needs the option dim"},
      {"{name: x, type: interaction, dim: 32}", "its input is one vector of 32 columns, and a pair needs two"},
      {"{name: x, type: weight_multiply, dim: 1048576}", "its output has 33554432 columns; the limit is 1048576"},
      {"{name: x, type: relu}, {type: linear, units: 1, inputs: e}", "no layer reads its output"},
      {"{name: x, type: relu}, {name: x, type: relu}", "an earlier layer has the same name"},
  };
  for (const auto& [layers, expected] : cases) {
    const std::string message = bad_input_message(
        [layers = layers] { plan(fmt::format("model: {{layers: [{{name: e, type: embedding}}, {}]}}", layers)); });
    EXPECT_TRUE(message.starts_with(std::string("job.yaml:2: layer 'x': ") + expected)) << message;
  }
  EXPECT_TRUE(bad_input_message([] { plan("model: {type: dnc}"); }).starts_with("unknown model.type 'dnc'"));
}

TEST(Plan, RefusesSettingsThatANamedTypeCannotHave) {
  const std::pair<const char*, const char*> cases[] = {
      {"model: {cross_rank: 4}", "model.cross_rank is set, but the cross layers of dcn have no matrix"},
      {"model: {type: dlrm}\ntables: {s1: {dim: 3}}", "model.type dlrm needs rows of one size, but 's1' has 3 floats"},
      {"model: {type: deepfm}\ntables: {s1: {dim: 3}}", "model.type deepfm needs rows of one size"},
  };
  for (const auto& [yaml, expected] : cases) {
    const std::string message = bad_input_message([yaml = yaml] { plan(yaml); });
    EXPECT_TRUE(message.starts_with(expected)) << message;
  }
  EXPECT_EQ(bad_input_message([] { plan_model(make_job(2, 0, "model: {type: deepfm}")); }),
            "model.type deepfm needs columns under data.sparse");
}

TEST(Plan, ANamedTypeIsOnlyShorthandForLayersThatAFileCanList) {
  for (const char* type : {"dcn", "dcn_v2", "dcn_v2, cross_rank: 3", "deepfm", "dlrm", "wide_deep", "logistic"}) {
    const Job named =
        make_job(2, 3, fmt::format("model: {{dropout: 0.1, batch_norm: true, type: {}}}", type), kThreeLabels);
    EXPECT_TRUE(parse_job(to_yaml(named), "job.yaml").tables == named.tables) << type;
    Job listed = named;
    listed.model = {.type = "", .layers = expand_model(named)};
    listed = parse_job(to_yaml(listed), "job.yaml");
    const Scenario scenario(named, 9, 1);
    EXPECT_TRUE(plan_model(listed).tensors == scenario.plan.tensors) << type;
    EXPECT_TRUE(scenario.run(*make_model(listed, make_cpu_backend(1))) ==
                scenario.run(*make_model(named, make_cpu_backend(1))))
        << type;
  }
}

TEST(Plan, ALinearPartAddsAFloatToARowForEachLabel) {
  const auto dims = [](const char* type) {
    const Job job = make_job(0, 2, fmt::format("model: {{type: {}}}\ntables: {{s1: {{dim: 5}}}}", type), kThreeLabels);
    EXPECT_TRUE(parse_job(to_yaml(job), "job.yaml").tables == job.tables);
    return std::pair(job.tables[0].dim, job.tables[1].dim);
  };
  EXPECT_EQ(dims("dcn_v2"), std::pair(16U, 5U));
  EXPECT_EQ(dims("wide_deep"), std::pair(19U, 8U));
  EXPECT_EQ(dims("logistic"), std::pair(3U, 3U));
}

TEST(Model, RefusesInputsOfTheWrongSize) {
  const Job job = make_job(2, 2, "train: {batch_size: 4}");
  const auto model = make_model(job, make_cpu_backend(1));
  EXPECT_EQ(error_message([&] { Scenario(job, 5, 1).run(*model); }), "a batch has 5 rows, but train.batch_size is 4");
  for (const auto member : {&Scenario::rows, &Scenario::weights}) {
    Scenario scenario(job, 4, 1);
    (scenario.*member).pop_back();
    EXPECT_TRUE(error_message([&] { scenario.run(*model); }).starts_with("the model needs"));
  }
}

TEST(Dropout, KeepsItsShareIndependentlyOfNeighboursSeedAndLayer) {
  const auto keeps = [](uint64_t seed, uint64_t layer, uint32_t row, uint32_t column) {
    return dropout_keeps(dropout_row_key(seed, layer, row), column, make_dropout(layer, 0.3).threshold);
  };
  constexpr uint32_t kSide = 500;
  double kept = 0;
  double kept_with[4] = {};
  for (uint32_t row = 0; row < kSide; ++row) {
    for (uint32_t column = 0; column < kSide; ++column) {
      if (!keeps(1, 1, row, column)) continue;
      ++kept;
      kept_with[0] += keeps(2, 1, row, column);
      kept_with[1] += keeps(1, 2, row, column);
      kept_with[2] += keeps(1, 1, row + 1, column);
      kept_with[3] += keeps(1, 1, row, column + 1);
    }
  }
  EXPECT_NEAR(kept / (kSide * kSide), 0.7, 0.005);
  for (const double both : kept_with) EXPECT_NEAR(both / kept, 0.7, 0.005);
}

TEST(Program, ALinearLayerAbsorbsAnEmbeddingThatNothingElseReads) {
  const auto absorbed = [](const std::string& model) {
    const Program program = compile(build_graph(make_job(2, 4, "model: {" + model + "}")).nodes, 8);
    Lines names;
    for (const Stage& stage : program.stages) {
      if (stage.embedding) names.push_back(program.stages[*stage.embedding].node.config.name);
    }
    return names;
  };
  EXPECT_EQ(absorbed("cross_layers: 0, mlp: [64]"), Lines{"embedding"});
  EXPECT_EQ(absorbed("cross_layers: 1, mlp: [64]"), Lines{});
  EXPECT_EQ(absorbed("layers: [{name: a, type: linear, units: 3}, {name: e, type: embedding}, "
                     "{type: concat, inputs: [a, e]}, {type: linear, units: 1}]"),
            Lines{})
      << "the other columns need a gradient";
}

}  // namespace
}  // namespace cistern::nn::testing
