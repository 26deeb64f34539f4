// Whole training runs, with plain SGD in place of the servers, on GPUs and on the CPU.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>

#include "common/base/random.h"
#include "common/nn/cuda/survey.h"
#include "tests/common/nn/suites/scenario.h"

namespace cistern::nn::testing {
namespace {

constexpr uint32_t kBatch = 77;
constexpr uint32_t kPasses = 5;
constexpr float kRate = 0.1F;
constexpr float kRowRate = 3;
// The last batches of a pass are short, and the very last is too short for a group of three to divide.
constexpr uint32_t kBatchSizes[] = {kBatch, kBatch, kBatch, kBatch, 29, 5};

struct Trained {
  std::vector<double> losses;   // For each step, over the nominal batch.
  std::vector<double> changes;  // Of every weight, dense and sparse, since the start.
  std::vector<double> logits;   // Of a last batch.
};

// Column 0 decides the label. Odd columns are multi-hot, often empty, and hold more ids and keys with every pass.
data::Batch draw_batch(const Job& job, uint32_t rows, uint32_t pass, Random& random) {
  data::Batch batch{.rows = rows};
  for (size_t cell = 0; cell < rows * job.data.dense.size(); ++cell) batch.dense.push_back(2 * random.uniform() - 1);
  for (TableId table = 0; table < job.tables.size(); ++table) {
    data::Slot& slot = batch.slots.emplace_back();
    std::map<Key, uint32_t> places;
    const bool multi_hot = table % 2 == 1;
    if (multi_hot) slot.offsets.push_back(0);
    for (uint32_t row = 0; row < rows; ++row) {
      for (uint64_t left = multi_hot ? random.below(2 + 3 * pass) : 1; left > 0; --left) {
        const Key key = random.below(table == 0 ? 6 : 11 << (2 * pass));
        const auto [place, fresh] = places.emplace(key, places.size());
        if (fresh) batch.keys.push_back(key);
        slot.ids.push_back(place->second);
        if (table == 0) batch.labels.push_back(static_cast<float>(key % 2));
      }
      if (multi_hot) slot.offsets.push_back(slot.ids.size());
    }
    batch.segments.push_back({table, static_cast<uint32_t>(places.size())});
  }
  return batch;
}

// Every embedding float ever read, under its table, key and column.
class Rows {
 public:
  std::vector<float> pull(const Job& job, const data::Batch& batch) {
    std::vector<float> values;
    pulled_.clear();
    auto key = batch.keys.begin();
    for (const Segment& segment : batch.segments) {
      for (uint32_t left = segment.count; left > 0; --left, ++key) {
        for (uint32_t column = 0; column < job.tables[segment.table].dim; ++column) {
          const uint64_t name = hash_combine(hash_combine(segment.table, *key), column);
          pulled_.push_back(&changes[name]);
          values.push_back(static_cast<float>(Random(name).uniform() - 0.5) + changes[name]);
        }
      }
    }
    return values;
  }

  void push(const std::vector<float>& gradients) {
    for (size_t index = 0; index < gradients.size(); ++index) *pulled_[index] -= kRowRate * gradients[index];
  }

  std::map<uint64_t, float> changes;

 private:
  std::vector<float*> pulled_;
};

Trained train(const Job& job, const Device& device) {
  const auto model = make_model(job, device);
  const Scenario start(job, 1, 1);
  std::vector<float> weights = start.weights;
  std::vector<float> weight_gradients(weights.size());
  Rows table;
  Random random(7);
  Trained run;
  for (uint32_t pass = 0; pass < kPasses; ++pass) {
    for (const uint32_t size : kBatchSizes) {
      const data::Batch batch = draw_batch(job, size, pass, random);
      const std::vector<float> rows = table.pull(job, batch);
      std::vector<float> row_gradients(rows.size());
      run.losses.push_back(model->train(batch, {rows, weights}, random.next(), {row_gradients, weight_gradients}) /
                           kBatch);
      table.push(row_gradients);
      for (size_t index = 0; index < weights.size(); ++index) {
        const bool buffer = index >= start.plan.parameter_floats;
        weights[index] -= kRate * (buffer ? weights[index] - weight_gradients[index] : weight_gradients[index]);
      }
    }
  }
  for (size_t index = 0; index < start.plan.parameter_floats; ++index)
    run.changes.push_back(weights[index] - start.weights[index]);
  for (const auto& [name, change] : table.changes) run.changes.push_back(change);
  const data::Batch batch = draw_batch(job, kBatch, kPasses - 1, random);
  std::vector<float> logits(kBatch);
  model->score(batch, {table.pull(job, batch), weights}, logits);
  run.logits.assign(logits.begin(), logits.end());
  return run;
}

// The length of the difference over the length of what was expected; NaN if either holds one.
double relative_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = 0;
  for (size_t index = 0; index < expected.size(); ++index) error += std::pow(actual.at(index) - expected[index], 2);
  return std::sqrt(error / std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
}

struct Case {
  const char* precision;
  int capability;
  int gpus;
  double tolerance;
};

class WholeRun : public ::testing::TestWithParam<Case> {};

TEST_P(WholeRun, MatchesTheCpu) {
  const Case& wanted = GetParam();
  const cuda::Survey found = cuda::survey();
  if (std::ssize(found.gpus) < wanted.gpus) GTEST_SKIP() << "there are too few GPUs";
  if (found.gpus[0].capability < wanted.capability) GTEST_SKIP() << "the GPU lacks this precision";
  Device device{.threads = 2};
  for (int index = 0; index < wanted.gpus; ++index) device.cuda_indices.push_back(index);
  for (const bool batch_norm : {false, true}) {
    const Job job = make_job(
        3, 4,
        fmt::format("model: {{embedding_dim: 5, cross_layers: 2, mlp: [37, 19], dropout: 0.2, batch_norm: {}}}\n"
                    "train: {{batch_size: {}, precision: {}}}",
                    batch_norm, kBatch, wanted.precision));
    const Trained expected = train(job, {});
    ASSERT_LT(expected.losses[(kPasses - 1) * std::size(kBatchSizes)], expected.losses.front() / 2)
        << "the model did not learn";
    const Trained actual = train(job, device);
    const double losses = relative_error(actual.losses, expected.losses);
    const double changes = relative_error(actual.changes, expected.changes);
    const double logits = relative_error(actual.logits, expected.logits);
    fmt::print("batch_norm {}: relative error of losses {:.1e}, weight changes {:.1e}, logits {:.1e}\n", batch_norm,
               losses, changes, logits);
    EXPECT_LT(losses, wanted.tolerance / 5);
    EXPECT_LT(changes, wanted.tolerance);
    EXPECT_LT(logits, wanted.tolerance);
  }
}

// TF32 and fp16 keep 10 bits of a factor and bf16 keeps 7. Most of the error comes from the few ReLUs that rounding
// flips, so it goes with the square root of the rounding: 2^-5 and 2^-3.5.
std::vector<Case> cases() {
  std::vector<Case> all;
  for (const int gpus : {1, 2, 3}) {
    all.insert(all.end(), {{"fp32", 0, gpus, 0.03}, {"fp16", 70, gpus, 0.03}, {"bf16", 80, gpus, 0.09}});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Cuda, WholeRun, ::testing::ValuesIn(cases()), [](const auto& info) {
  return fmt::format("{}_on_{}", info.param.precision, info.param.gpus);
});

}  // namespace
}  // namespace cistern::nn::testing
