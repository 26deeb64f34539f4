#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/base/error.h"
#include "common/job/table_spec.h"
#include "ps/store/ledger.h"

namespace rocksdb {
class FileSystem;
}

/// A checkpoint is a folder with one part for each server that wrote it, and a manifest.
namespace cistern::ps {

/// A file is whole, but a later Cistern wrote it.
class NewerFormat : public Error {
 public:
  using Error::Error;
};

/// What decides whether a checkpoint is kept.
struct Standing {
  std::string evaluation;  ///< A record in JSON, or "".
  bool only_if_best = false;
};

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
  Standing standing;
  std::string trend;          ///< The coordinator's, as of the pin.
  uint64_t view_version = 0;  ///< These two of the coordinator's view, so that a later run reuses no serial or stream.
  uint64_t era = 0;

  uint64_t step() const { return progress.total().batches; }
};

/// These four throw Error. A crash in any of them leaves a whole checkpoint or an unfinished one.
/// Makes the folder for the parts, and marks it as unfinished.
void begin_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system = {});
/// Makes the checkpoint exist: checks that the parts cover every shard once, then renames the checksummed manifest
/// into place and syncs.
void commit_checkpoint(const std::string& folder, Manifest manifest,
                       const std::shared_ptr<rocksdb::FileSystem>& file_system = {});
/// Replaces the manifest by one that has `standing`.
void amend_checkpoint(const std::string& folder, const Standing& standing,
                      const std::shared_ptr<rocksdb::FileSystem>& file_system = {});
void remove_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system = {});

/// Whether it is being written or removed, or was when its writer died. One that has lost its manifest is not.
bool is_unfinished(const std::string& folder);

/// The folders under `parent` by name: those that are `unfinished`, or else the others, whole or damaged.
/// A missing `parent` has none.
std::vector<std::string> list_checkpoints(const std::string& parent, bool unfinished = false);

/// Calls `read`, which reads the checkpoint. If it fails and the checkpoint is gone, the Error also says that.
void read_checkpoint(const std::string& folder, const std::function<void()>& read);

/// Throws Error, naming the file, if the manifest is missing, damaged or of a newer format version.
Manifest read_manifest(const std::string& folder);

struct Damage {
  std::string problem;                   ///< A sentence that names the file.
  std::vector<std::string> checkpoints;  ///< The folders of all that share it.
  bool newer_format = false;
};

/// Reads every byte, but a shared file only once. Reports each file that is missing, cut or changed.
std::vector<Damage> verify_checkpoints(const std::vector<std::string>& folders,
                                       const std::shared_ptr<rocksdb::FileSystem>& file_system = {});

/// The problems of one.
std::vector<std::string> verify_checkpoint(const std::string& folder);

}  // namespace cistern::ps
