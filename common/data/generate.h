#pragma once

#include <cstdint>
#include <string>

namespace cistern::data {

struct GenerateOptions {
  std::string preset = "light";  ///< Or "reference".
  uint64_t rows = 0;             ///< For training. A tenth as many, at most 100,000, are written for evaluation.
  uint64_t keys = 10'000'000;    ///< Divided evenly among the slots.
  double exponent = 1.05;        ///< Of the Zipf distribution of each slot's ids; 0 is uniform.
  uint64_t seed = 1;
};

/// Writes synthetic Parquet files with labels that can be learned, and a job.yaml that names them by relative paths.
/// Returns the path of job.yaml. `folder` must be new, empty, or hold only an earlier call's files, which are replaced.
/// Throws BadInput for bad options or another folder, Error if writing fails.
std::string generate(const GenerateOptions& options, const std::string& folder);

}  // namespace cistern::data
