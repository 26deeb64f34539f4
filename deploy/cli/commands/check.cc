#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/data/dataset.h"
#include "common/nn/model.h"
#include "deploy/cli/commands/support.h"
#include "ps/store/footprint.h"

namespace cistern::cli {
namespace {

/// Estimates how many distinct values it has been shown, to about 1%, in 16 KiB (HyperLogLog).
class DistinctCounter {
 public:
  void add(uint64_t hash) {
    uint8_t& rank = ranks_[hash % ranks_.size()];
    rank = std::max<uint8_t>(rank, std::countl_zero(hash | (ranks_.size() - 1)) + 1);
  }

  uint64_t estimate() const {
    const auto cells = static_cast<double>(ranks_.size());
    double sum = 0;
    for (const uint8_t rank : ranks_) sum += std::ldexp(1.0, -rank);
    const double raw = 0.7213 * cells * cells / sum;
    const auto empty = static_cast<double>(std::count(ranks_.begin(), ranks_.end(), 0));
    return std::llround(raw <= 2.5 * cells && empty > 0 ? cells * std::log(cells / empty) : raw);
  }

 private:
  std::array<uint8_t, 1 << 14> ranks_{};
};

/// Decodes every row, and returns the number of distinct keys of each table.
std::vector<uint64_t> read_all(const Job& job, const std::vector<ps::DataSplit>& splits) {
  std::vector<DistinctCounter> counters(job.tables.size());
  data::BatchReader reader(job.data);
  data::Batch batch;
  for (const ps::DataSplit& split : splits) {
    reader.open({split.rows, split.locator}, {.batch_size = job.train.batch_size});
    while (reader.next(batch)) {
      const Key* key = batch.keys.data();
      for (const Segment& segment : batch.segments) {
        for (const Key* end = key + segment.count; key != end; ++key)
          counters[segment.table].add(hash_combine(0, *key));
      }
    }
  }
  std::vector<uint64_t> counts(counters.size());
  std::transform(counters.begin(), counters.end(), counts.begin(), [](const auto& each) { return each.estimate(); });
  return counts;
}

std::string describe_servers(const Job& job, const std::vector<uint64_t>& rows) {
  const nn::ModelPlan model = nn::plan_model(job);
  uint64_t all_rows = 0;
  uint64_t bytes = 0;
  for (size_t id = 0; id < rows.size(); ++id) {
    all_rows += rows[id];
    bytes += rows[id] * ps::bytes_per_row(model.tables[id]);
  }
  for (const TableSpec& tensor : model.tensors) bytes += tensor.dense_blocks() * ps::bytes_per_row(tensor);
  const uint64_t each = bytes / job.cluster.servers;
  return fmt::format("each of {} server{}: about {} rows and {} with optimizer state, under a budget of {}; {}\n",
                     job.cluster.servers, job.cluster.servers == 1 ? "" : "s",
                     format_count(all_rows / job.cluster.servers), format_bytes(each),
                     format_bytes(job.cluster.server_memory),
                     each > job.cluster.server_memory ? "what does not fit will live on disk" : "that fits");
}

std::string describe_any_gpu(const Job& job) {
  const nn::MemoryPlan plan = nn::plan_gpu_memory(job, job.cluster.gpus_per_trainer);
  return fmt::format("on a GPU, a trainer would take {}, and an evaluator {} for {} rows at a time\n",
                     format_bytes(plan.training_bytes), format_bytes(plan.scoring_bytes),
                     format_count(plan.scoring_rows));
}

}  // namespace

int check(const Arguments& arguments) {
  Launch launch{.job = load_job(arguments.target, arguments.overrides)};
  const Job& job = launch.job;
  const nn::DeviceChoice devices = nn::choose_devices(arguments.devices);
  print_result(plan(launch));
  const std::vector<uint64_t> rows = read_all(job, launch.train_splits);
  read_all(job, launch.eval_splits);
  print_result(describe_servers(job, rows) + "devices: " + devices.description + "\n");
  print_result(devices.cuda_indices.empty() ? describe_any_gpu(job) : nn::check_gpu_job(job, devices.cuda_indices));
  staff(launch, devices);
  print_result("the job is ready to train\n");
  return 0;
}

}  // namespace cistern::cli
