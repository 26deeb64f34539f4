#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/job/table_spec.h"
#include "ps/store/ledger.h"

namespace rocksdb {
class FileSystem;
}

/// A checkpoint is a folder with one part for each server that wrote it, and a manifest.
namespace cistern::ps {

struct Manifest {
  uint32_t shard_count = 0;
  uint64_t seed = 0;
  uint32_t batch_size = 0;
  uint64_t data_fingerprint = 0;
  std::string job;  ///< The job's text, with every default filled in; "" for a service with no job.
  std::vector<TableSpec> tables;
  Ledger progress;                 ///< What every shard had applied.
  std::vector<std::string> parts;  ///< Folder names within the checkpoint.
  std::vector<uint64_t> rows;      ///< For each table. Filled in by `commit_checkpoint`.

  uint64_t step() const { return progress.total().batches; }
};

/// Makes the checkpoint exist: checks that the parts cover every shard once, then renames the checksummed manifest
/// into place and syncs. Throws Error.
void commit_checkpoint(const std::string& folder, Manifest manifest,
                       const std::shared_ptr<rocksdb::FileSystem>& file_system = {});

/// Throws Error, naming the file, if the manifest is missing, damaged or of a newer format version.
Manifest read_manifest(const std::string& folder);

/// The folders under `parent` that have a manifest, in order of their names. A missing `parent` has none.
std::vector<std::string> list_checkpoints(const std::string& parent);

/// Reads every byte. Returns a sentence, naming the file, for each one that is missing, cut or changed.
std::vector<std::string> verify_checkpoint(const std::string& folder);

struct Damage {
  std::string problem;                   ///< A sentence that names the file.
  std::vector<std::string> checkpoints;  ///< The folders of all that share it.
};

/// Verifies every folder under `parent`, also one that has no manifest. Reads a shared file once.
std::vector<Damage> verify_checkpoints(const std::string& parent);

/// The last folder under `parent` that verifies, if any. Logs what is wrong with each later one.
std::optional<std::string> newest_whole_checkpoint(const std::string& parent);

/// Removes the manifest first, so that a crash leaves no half checkpoint.
void remove_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system = {});

}  // namespace cistern::ps
