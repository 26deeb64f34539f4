// Times Model::train and Model::score alone, on batches shaped like those of `cistern generate`.
// Usage: model_bench light|reference [THREADS [SECONDS [BATCH_SIZE]]]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <unordered_map>

#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/nn/backend.h"

namespace cistern::nn {
namespace {

constexpr double kKeys = 1e7;
constexpr double kZipfExponent = 1.05;

std::string numbered(const std::string& prefix, uint32_t count) {
  std::vector<std::string> names(count);
  for (uint32_t index = 0; index < count; ++index) names[index] = prefix + std::to_string(index);
  return join(names);
}

Job preset(const std::string& name) {
  const auto job = [](uint32_t dense, uint32_t sparse, const char* model, uint32_t batch_size) {
    return parse_job(
        fmt::format("data: {{train: none, dense: [{}], sparse: [{}]}}\nmodel: {{{}}}\ntrain: {{batch_size: {}}}",
                    numbered("d", dense), numbered("s", sparse), model, batch_size),
        "preset");
  };
  if (name == "light") return job(13, 26, "cross_layers: 0, mlp: [64, 32]", 4096);
  if (name == "reference") return job(0, 91, "cross_layers: 6, mlp: [1024, 1024], dropout: 0.5", 12000);
  throw BadInput("unknown preset {}; use light or reference", quote(name));
}

data::Batch draw_batch(const Job& job, Random& random) {
  data::Batch batch{.rows = job.train.batch_size};
  for (uint32_t row = 0; row < batch.rows; ++row) batch.labels.push_back(random.below(2));
  for (size_t i = 0; i < batch.rows * job.data.dense.size(); ++i) batch.dense.push_back(random.uniform());
  const double tail = std::pow(kKeys / job.tables.size(), 1 - kZipfExponent);
  for (TableId table = 0; table < job.tables.size(); ++table) {
    std::unordered_map<Key, uint32_t> places;
    data::Slot& slot = batch.slots.emplace_back();
    for (uint32_t row = 0; row < batch.rows; ++row) {
      const auto key = static_cast<Key>(std::pow(1 - random.uniform() * (1 - tail), 1 / (1 - kZipfExponent)));
      const auto [place, is_new] = places.emplace(key, places.size());
      if (is_new) batch.keys.push_back(key);
      slot.ids.push_back(place->second);
    }
    batch.segments.push_back({table, static_cast<uint32_t>(places.size())});
  }
  return batch;
}

void append_initial(const Init& init, size_t count, Random& random, std::vector<float>& values) {
  for (size_t i = 0; i < count; ++i) values.push_back(init.center + init.spread * (2 * random.uniform() - 1));
}

// Of one matrix product for each linear layer. Training takes three.
double flops_per_sample(const ModelPlan& plan) {
  double flops = 0;
  for (const TableSpec& tensor : plan.tensors) {
    if (tensor.name.ends_with(".weight") && !tensor.name.starts_with("cross")) flops += 2.0 * tensor.dense_size;
  }
  return flops;
}

void measure(const char* name, double seconds, uint32_t rows, double flops, const std::function<void()>& step) {
  step();
  std::vector<double> times;
  for (double total = 0; total < seconds; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    step();
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  fmt::print(
      "{}: {:.0f} samples/s, {:.1f} GFLOP/s in matrix products (median of {} steps: {:.2f} ms; best {:.2f} ms)\n", name,
      rows / median, rows * flops / median / 1e9, times.size(), median * 1e3, times.front() * 1e3);
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.empty()) throw BadInput("usage: model_bench light|reference [THREADS [SECONDS [BATCH_SIZE]]]");
  const auto number = [&](size_t index, double fallback) {
    const double value = index < arguments.size() ? std::strtod(arguments[index].c_str(), nullptr) : fallback;
    if (!(value > 0 && value < 1e7)) throw BadInput("{} is not a positive number", quote(arguments[index]));
    return value;
  };
  Job job = preset(arguments[0]);
  job.train.batch_size = std::ceil(number(3, job.train.batch_size));
  const double seconds = number(2, 5);
  const ModelPlan plan = plan_model(job);
  const auto model = make_model(job, make_cpu_backend(std::ceil(number(1, 1))));

  Random random(1);
  const data::Batch batch = draw_batch(job, random);
  std::vector<float> rows;
  std::vector<float> weights;
  append_initial(plan.tables[0].init, batch.keys.size() * job.model.embedding_dim, random, rows);
  for (const TableSpec& tensor : plan.tensors)
    append_initial(tensor.init, padded_dense_size(tensor.dense_size), random, weights);
  std::vector<float> row_gradients(rows.size());
  std::vector<float> weight_gradients(weights.size());
  std::vector<float> logits(batch.rows);

  const double flops = flops_per_sample(plan);
  measure("train", seconds, batch.rows, 3 * flops, [&] {
    model->train(batch, {rows, weights}, random.next(), {row_gradients, weight_gradients});
  });
  measure("score", seconds / 4, batch.rows, flops, [&] { model->score(batch, {rows, weights}, logits); });
}

}  // namespace
}  // namespace cistern::nn

int main(int count, char** arguments) {
  try {
    cistern::nn::run({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
