#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/base/log.h"
#include "common/base/text.h"
#include "deploy/cli/checkpoint_choice.h"
#include "deploy/cli/commands/support.h"
#include "ps/store/disk/descriptions.h"

namespace cistern::cli {
namespace {

namespace fs = std::filesystem;

using FileSet = std::set<std::pair<dev_t, ino_t>>;

void print_line(const ps::ShelvedCheckpoint& checkpoint, const std::string& text) {
  print_result(fmt::format("step {}\t{}\t{}\n", checkpoint.step, checkpoint.folder, text));
}

/// Adds the folder's files to `seen`.
std::string describe_size(const std::string& folder, FileSet& seen) {
  uint64_t bytes = 0;
  uint64_t new_bytes = 0;
  std::error_code gone;
  for (fs::recursive_directory_iterator each(folder, gone), end; each != end; each.increment(gone)) {
    struct stat status {};
    if (::stat(each->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    bytes += status.st_size;
    if (seen.emplace(status.st_dev, status.st_ino).second) new_bytes += status.st_size;
  }
  return format_bytes(bytes) + (new_bytes < bytes ? fmt::format(" ({} new)", format_bytes(new_bytes)) : "");
}

/// Reads no rows. Throws Error, naming the first file that is missing or of another size than was written.
void check_sizes(const std::string& folder) {
  for (const ps::StoredFile& part : ps::load_manifest(folder).parts) {
    for (const ps::StoredFile& file : ps::load_listed_part(folder, part).files) {
      const fs::path path = fs::path(folder) / part.name / file.name;
      if (std::error_code absent; fs::file_size(path, absent) != file.size) ps::check_file(path, file);
    }
  }
}

uint64_t embedding_rows(const ps::Manifest& manifest) {
  uint64_t rows = 0;
  for (size_t id = 0; id < manifest.tables.size(); ++id) rows += manifest.tables[id].is_dense() ? 0 : manifest.rows[id];
  return rows;
}

void mention_set_aside(const std::string& run_folder) {
  for (const std::string& folder : ps::find_set_aside(run_folder))
    log::info("{} was set aside as damaged, and can be deleted", folder);
}

}  // namespace

int list_checkpoints(const Arguments& arguments) {
  const auto checkpoints = require_checkpoints(arguments.target);
  const ps::ShelvedCheckpoint* best = best_checkpoint(checkpoints);
  FileSet seen;
  for (const auto& checkpoint : checkpoints) {
    std::vector<std::string> facts;
    try {
      check_sizes(checkpoint.folder);
      facts.push_back(format_count(embedding_rows(ps::read_manifest(checkpoint.folder))) + " rows");
      facts.push_back(describe_size(checkpoint.folder, seen));
      if (checkpoint.evaluation) facts.push_back(ps::describe(checkpoint.evaluation->metrics));
      if (&checkpoint == best) facts.emplace_back("best");
    } catch (const Error& error) {
      if (ps::is_unfinished(checkpoint.folder)) continue;
      facts = {error.what()};
    }
    print_line(checkpoint, join(facts));
  }
  mention_set_aside(arguments.target);
  return 0;
}

int verify_checkpoints(const Arguments& arguments) {
  auto checkpoints = require_checkpoints(arguments.target);
  std::vector<std::string> folders(checkpoints.size());
  std::ranges::transform(checkpoints, folders.begin(), &ps::ShelvedCheckpoint::folder);
  const std::vector<ps::Damage> damage = ps::verify_checkpoints(folders);
  // What a running job has removed meanwhile is not damaged.
  std::erase_if(checkpoints, [](const auto& checkpoint) { return ps::is_unfinished(checkpoint.folder); });
  const auto harms = [](const ps::Damage& each, const ps::ShelvedCheckpoint& checkpoint) {
    return std::ranges::count(each.checkpoints, checkpoint.folder) > 0;
  };

  for (const auto& checkpoint : checkpoints) {
    const auto first = std::ranges::find_if(damage, [&](const auto& each) { return harms(each, checkpoint); });
    print_line(checkpoint, first == damage.end() ? "whole" : (first->newer_format ? "newer format" : "damaged"));
  }
  int status = 0;
  for (const ps::Damage& each : damage) {
    std::vector<std::string> steps;
    for (const auto& checkpoint : checkpoints) {
      if (harms(each, checkpoint)) steps.push_back(std::to_string(checkpoint.step));
    }
    if (steps.empty()) continue;
    print_result(fmt::format("{} ({} {})\n", each.problem, steps.size() > 1 ? "shared by steps" : "step", join(steps)));
    status = 1;
  }
  mention_set_aside(arguments.target);
  return status;
}

}  // namespace cistern::cli
