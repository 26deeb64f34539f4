#include "ps/store/checkpoint.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <tuple>

#include "common/base/error.h"
#include "common/base/text.h"
#include "ps/store/disk/descriptions.h"

namespace cistern::ps {
namespace {

namespace fs = std::filesystem;

// Tells a checkpoint that never came to exist from one that has lost its manifest.
std::string mark_path(const std::string& checkpoint) { return checkpoint + "/UNFINISHED"; }

void place_manifest(const DurableFiles& files, const std::string& folder, const StoredManifest& stored) {
  const std::string partial = manifest_path(folder) + ".partial";
  files.write(partial, to_bytes(stored));
  files.rename(partial, manifest_path(folder));
  files.sync_folder(folder);
}

// Collects damage over several checkpoints. Links to one file are read, and reported, once.
class Verifier {
 public:
  explicit Verifier(std::shared_ptr<rocksdb::FileSystem> file_system) : file_system_(std::move(file_system)) {}

  void verify(const std::string& checkpoint) {
    attempt(checkpoint, [&] {
      for (const StoredFile& listed : load_manifest(checkpoint).parts) {
        attempt(checkpoint, [&] {
          for (const StoredFile& file : load_listed_part(checkpoint, listed).files) {
            verify_file(checkpoint, fmt::format("{}/{}/{}", checkpoint, listed.name, file.name), file);
          }
        });
      }
    });
  }

  std::vector<Damage> damage;

 private:
  template <typename Check>
  bool attempt(const std::string& checkpoint, Check check) {
    try {
      check();
      return true;
    } catch (const Error& error) {
      damage.push_back({error.what(), {checkpoint}, dynamic_cast<const NewerFormat*>(&error) != nullptr});
      return false;
    }
  }

  void verify_file(const std::string& checkpoint, const std::string& path, const StoredFile& file) {
    const auto read = [&] { return attempt(checkpoint, [&] { check_file(path, file, {}, file_system_); }); };
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return static_cast<void>(read());
    const auto [verdict, is_new] = verdicts_.try_emplace({status.st_dev, status.st_ino, file.checksum});
    if (is_new) {
      if (read()) return;
      verdict->second = damage.size() - 1;
      // A running job may have just removed this link, which says nothing of the others.
      if (::stat(path.c_str(), &status) != 0) verdicts_.erase(verdict);
    } else if (const std::optional<size_t> place = verdict->second) {
      damage[*place].checkpoints.push_back(checkpoint);
    }
  }

  std::shared_ptr<rocksdb::FileSystem> file_system_;
  std::map<std::tuple<dev_t, ino_t, uint64_t>, std::optional<size_t>> verdicts_;  // A place in `damage`.
};

void add_rows(const Part& part, const std::string& part_folder, Manifest& manifest) {
  std::map<std::string, size_t> places;
  for (size_t place = 0; place < part.tables.size(); ++place) places[part.tables[place].name] = place;
  for (size_t table = 0; table < manifest.tables.size(); ++table) {
    const auto place = places.find(manifest.tables[table].name);
    if (place == places.end()) throw Error("{} lacks the table {}", part_folder, quote(manifest.tables[table].name));
    for (const Part::Shard& shard : part.shards) manifest.rows[table] += shard.rows[place->second];
  }
}

}  // namespace

void begin_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  const DurableFiles files(file_system);
  files.create_folder(folder);
  files.write(mark_path(folder), "");
  files.sync_folder(folder);
}

void commit_checkpoint(const std::string& folder, Manifest manifest,
                       const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  std::vector<StoredFile> parts;
  std::vector<unsigned> holders(manifest.shard_count);
  manifest.rows.assign(manifest.tables.size(), 0);
  for (const std::string& name : manifest.parts) {
    const std::string part_folder = fmt::format("{}/{}", folder, name);
    const Part part = load_part(part_folder, parts.emplace_back(StoredFile{name}));
    if (part.shard_count != manifest.shard_count) {
      throw Error("{} was written for {} shards, not {}", part_folder, part.shard_count, manifest.shard_count);
    }
    for (const Part::Shard& shard : part.shards) ++holders[shard.id];
    add_rows(part, part_folder, manifest);
  }
  for (ShardId shard = 0; shard < manifest.shard_count; ++shard) {
    if (holders[shard] != 1)
      throw Error("cannot commit {}: shard {} is in {} of its parts, not one", folder, shard, holders[shard]);
  }

  const DurableFiles files(file_system);
  place_manifest(files, folder, {std::move(manifest), std::move(parts)});
  files.remove(mark_path(folder));
  files.sync_folder(folder);
  files.sync_folder(parent_of(folder));
}

void amend_checkpoint(const std::string& folder, const Standing& standing,
                      const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  StoredManifest stored = load_manifest(folder);
  stored.manifest.standing = standing;
  place_manifest(DurableFiles(file_system), folder, stored);
}

void remove_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) return;
  const DurableFiles files(file_system);
  files.write(mark_path(folder), "");
  files.sync_folder(folder);
  files.remove(manifest_path(folder));
  files.sync_folder(folder);
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path() != mark_path(folder)) files.remove(entry.path());
  }
  files.sync_folder(folder);
  files.remove(folder);
}

bool is_unfinished(const std::string& folder) {
  // In this order, a commit that runs meanwhile cannot make it look as if the manifest had been lost.
  std::error_code ignored;
  if (fs::exists(mark_path(folder), ignored)) return !fs::exists(manifest_path(folder), ignored);
  std::error_code failure;
  return fs::is_empty(folder, failure) || failure == std::errc::no_such_file_or_directory;
}

std::vector<std::string> list_checkpoints(const std::string& parent, bool unfinished) {
  std::vector<std::string> folders;
  std::error_code failure;
  const fs::directory_iterator entries(parent, failure);
  if (failure && failure != std::errc::no_such_file_or_directory && failure != std::errc::not_a_directory)
    throw Error("cannot list {}: {}", parent, failure.message());
  for (const auto& entry : entries) {
    if (entry.is_directory(failure) && is_unfinished(entry.path()) == unfinished) folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  return folders;
}

void read_checkpoint(const std::string& folder, const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (!is_unfinished(folder)) throw;
    throw Error("{}; the checkpoint is gone, so if a running job has just removed it, try again or name an older one",
                error.what());
  }
}

Manifest read_manifest(const std::string& folder) {
  Manifest manifest;
  read_checkpoint(folder, [&] { manifest = load_manifest(folder).manifest; });
  return manifest;
}

std::vector<Damage> verify_checkpoints(const std::vector<std::string>& folders,
                                       const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  Verifier verifier(file_system);
  for (const std::string& folder : folders) verifier.verify(folder);
  return verifier.damage;
}

std::vector<std::string> verify_checkpoint(const std::string& folder) {
  std::vector<std::string> problems;
  for (const Damage& damage : verify_checkpoints({folder})) problems.push_back(damage.problem);
  return problems;
}

}  // namespace cistern::ps
