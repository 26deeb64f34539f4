#include "common/data/generate.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/data/input_file.h"
#include "common/data/synthetic/synthetic_file.h"

namespace cistern::data {
namespace {

namespace fs = std::filesystem;

/// The start of job.yaml, by which a later call knows that it may replace the folder's files.
constexpr std::string_view kMark = "# Written by cistern generate";
constexpr uint64_t kMaxRows = 10'000'000'000;
constexpr uint64_t kMaxEvalRows = 100'000;
constexpr uint64_t kMaxKeysPerSlot = uint64_t{1} << 32;
constexpr double kMaxExponent = 10;
constexpr uint32_t kBatchesInGroup = 8;
constexpr uint32_t kGroupsInFile = 16;

struct Preset {
  std::string_view name;
  uint32_t dense;
  uint32_t slots;
  uint32_t batch_size;
  std::string_view model;
};

constexpr Preset kPresets[] = {
    {"light", 13, 26, 4096, "cross_layers: 0, mlp: [64, 32], dropout: 0"},
    {"reference", 0, 91, 12000, "cross_layers: 6, mlp: [1024, 1024], dropout: 0.5"},
};

const Preset& find_preset(const std::string& name) {
  std::vector<std::string> names;
  for (const Preset& preset : kPresets) {
    if (preset.name == name) return preset;
    names.emplace_back(preset.name);
  }
  throw BadInput("there is no preset {}; the presets are {}", quote(name), join(names));
}

void check_options(const GenerateOptions& options, const Preset& preset) {
  if (options.rows == 0 || options.rows > kMaxRows) {
    throw BadInput("the number of rows must be from 1 to {}, not {}", format_count(kMaxRows), options.rows);
  }
  if (options.keys < preset.slots || options.keys / preset.slots > kMaxKeysPerSlot) {
    throw BadInput("the number of keys must be from {}, one for each slot, to {}, not {}", preset.slots,
                   format_count(kMaxKeysPerSlot * preset.slots), options.keys);
  }
  if (!(options.exponent >= 0 && options.exponent <= kMaxExponent)) {
    throw BadInput("the exponent must be from 0 to {}, not {}", kMaxExponent, options.exponent);
  }
}

/// Leaves the folder with nothing but a marked job.yaml, so that a call that is cut short can be repeated.
void claim_folder(const fs::path& folder) try {
  fs::create_directories(folder);
  const fs::path job = folder / "job.yaml";
  const bool marked = fs::is_regular_file(job) && InputFile(job).read(0, kMark.size()) == kMark;
  const std::vector<fs::path> files(fs::directory_iterator(folder), {});
  for (const fs::path& file : files) {
    const std::string name = file.filename();
    const bool is_data = name == "eval.parquet" || ::fnmatch("train-[0-9]*.parquet", name.c_str(), 0) == 0;
    if (marked && (is_data || file == job)) continue;
    throw BadInput("{} holds {}, which was not generated; choose a new or empty folder", folder.string(), quote(name));
  }
  write_file_atomically(job, fmt::format("{}, which has not finished.\n", kMark));
  for (const fs::path& file : files) {
    if (file != job) fs::remove(file);
  }
} catch (const fs::filesystem_error& error) {
  throw BadInput("cannot use {} as the folder for generated data: {}", folder.string(), error.code().message());
}

std::vector<std::string> numbered(std::string_view prefix, uint32_t count) {
  std::vector<std::string> names;
  for (uint32_t number = 1; number <= count; ++number) names.push_back(fmt::format("{}{}", prefix, number));
  return names;
}

std::string job_text(const GenerateOptions& options, const Preset& preset, const World& world) {
  return fmt::format(R"({}: {} rows, {} keys, exponent {}, seed {}.
name: {}
data:
  train: train-*.parquet
  eval: eval.parquet
  label: label
  dense: [{}]
  sparse: [{}]
model: {{type: dcn, embedding_dim: 16, {}}}
optimizer: {{type: adam, lr: 0.001}}
sparse_optimizer: {{type: adagrad, lr: 0.05}}
train: {{batch_size: {}, epochs: 1, seed: 1}}
)",
                     kMark, format_count(options.rows), format_count(options.keys), options.exponent, options.seed,
                     preset.name, join(world.dense), join(world.sparse), preset.model, preset.batch_size);
}

}  // namespace

std::string generate(const GenerateOptions& options, const std::string& folder) {
  const Preset& preset = find_preset(options.preset);
  check_options(options, preset);
  const fs::path root = folder;
  claim_folder(root);
  const World world{.dense = numbered("I", preset.dense),
                    .sparse = numbered("C", preset.slots),
                    .keys_per_slot = options.keys / preset.slots,
                    .exponent = options.exponent,
                    .seed = options.seed,
                    .page_rows = preset.batch_size,
                    .group_rows = preset.batch_size * kBatchesInGroup};
  write_synthetic_file(world, 0, std::clamp<uint64_t>(options.rows / 10, 1, kMaxEvalRows), root / "eval.parquet");
  const uint64_t file_rows = uint64_t{world.group_rows} * kGroupsInFile;
  for (uint64_t file = 0; file * file_rows < options.rows; ++file) {
    write_synthetic_file(world, file + 1, std::min(file_rows, options.rows - file * file_rows),
                         root / fmt::format("train-{:05}.parquet", file));
  }
  write_file_atomically(root / "job.yaml", job_text(options, preset, world));
  return root / "job.yaml";
}

}  // namespace cistern::data
