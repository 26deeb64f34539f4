// Times planning, and reading with shuffling and deduplication, on one thread:
//   data_bench                 on both generated presets
//   data_bench JOB.yaml...     on the training data of these jobs
// Reading must cost at most about a microsecond a row on the preset `light`.
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/data/dataset.h"
#include "common/data/generate.h"

namespace {

using namespace cistern;

constexpr int kEpochs = 5;

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void measure(const std::string& job_path) {
  const Job job = load_job(job_path);
  const uint32_t batch_size = job.train.batch_size;
  double start = processor_seconds();
  data::Plan plan = data::plan_data(job.data, job.data.train, {.batch_size = batch_size});
  const double planning = processor_seconds() - start;

  data::BatchReader reader(job.data);
  data::Batch batch;
  std::vector<double> epochs;
  uint64_t keys = 0;
  Random random(1);
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    random.shuffle(std::span(plan.splits));
    start = processor_seconds();
    for (const data::Split& split : plan.splits) {
      reader.open(split, {.batch_size = batch_size, .shuffle_seed = random.next()});
      while (reader.next(batch)) keys += batch.keys.size();
    }
    epochs.push_back(processor_seconds() - start);
  }
  std::ranges::sort(epochs);
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const auto rows = static_cast<double>(plan.rows);
  fmt::print(
      "{}: {} rows, {} splits, {:.1f} distinct keys a row; plan {:.3f} us a row; read {:.3f} us a row; peak {}\n",
      job.name, format_count(plan.rows), plan.splits.size(), static_cast<double>(keys) / kEpochs / rows,
      1e6 * planning / rows, 1e6 * epochs[kEpochs / 2] / rows, format_bytes(usage.ru_maxrss * kKiB));
}

}  // namespace

int main(int count, char** arguments) try {
  for (int at = 1; at < count; ++at) measure(arguments[at]);
  if (count > 1) return 0;
  const TemporaryFolder folder;
  measure(data::generate({.preset = "light", .rows = 2'000'000}, folder / "light"));
  measure(data::generate({.preset = "reference", .rows = 800'000}, folder / "reference"));
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
