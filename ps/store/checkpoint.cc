#include "ps/store/checkpoint.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <tuple>

#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "ps/store/disk/descriptions.h"

namespace cistern::ps {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> folders_in(const std::string& parent) {
  std::vector<std::string> folders;
  std::error_code failure;
  fs::directory_iterator entries(parent, failure);
  if (failure && failure != std::errc::no_such_file_or_directory)
    throw Error("cannot list {}: {}", parent, failure.message());
  for (const auto& entry : entries) {
    if (entry.is_directory(failure)) folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  return folders;
}

// Collects damage over several checkpoints. Links to one file are read, and reported, once.
class Verifier {
 public:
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
      damage.push_back({error.what(), {checkpoint}});
      return false;
    }
  }

  void verify_file(const std::string& checkpoint, const std::string& path, const StoredFile& file) {
    const auto read = [&] { return attempt(checkpoint, [&] { check_file(path, file); }); };
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return static_cast<void>(read());
    const auto [verdict, is_new] = verdicts_.try_emplace({status.st_dev, status.st_ino, file.checksum});
    if (is_new) {
      if (!read()) verdict->second = damage.size() - 1;
    } else if (const std::optional<size_t> place = verdict->second) {
      damage[*place].checkpoints.push_back(checkpoint);
    }
  }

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
  const std::string partial = manifest_path(folder) + ".partial";
  files.write(partial, to_bytes(StoredManifest{std::move(manifest), std::move(parts)}));
  files.rename(partial, manifest_path(folder));
  files.sync_folder(folder);
  files.sync_folder(parent_of(folder));
}

Manifest read_manifest(const std::string& folder) { return load_manifest(folder).manifest; }

std::vector<std::string> list_checkpoints(const std::string& parent) {
  std::vector<std::string> folders = folders_in(parent);
  std::error_code ignored;
  std::erase_if(folders, [&](const std::string& folder) { return !fs::exists(manifest_path(folder), ignored); });
  return folders;
}

std::vector<std::string> verify_checkpoint(const std::string& folder) {
  Verifier verifier;
  verifier.verify(folder);
  std::vector<std::string> problems(verifier.damage.size());
  std::ranges::transform(verifier.damage, problems.begin(), &Damage::problem);
  return problems;
}

std::vector<Damage> verify_checkpoints(const std::string& parent) {
  Verifier verifier;
  for (const std::string& folder : folders_in(parent)) verifier.verify(folder);
  return verifier.damage;
}

std::optional<std::string> newest_whole_checkpoint(const std::string& parent) {
  for (std::vector<std::string> folders = folders_in(parent); !folders.empty(); folders.pop_back()) {
    const std::vector<std::string> problems = verify_checkpoint(folders.back());
    if (problems.empty()) return folders.back();
    log::warning("passing over the checkpoint {}: {}", folders.back(), join(problems, "; "));
  }
  return std::nullopt;
}

void remove_checkpoint(const std::string& folder, const std::shared_ptr<rocksdb::FileSystem>& file_system) {
  const DurableFiles files(file_system);
  if (std::error_code ignored; fs::exists(manifest_path(folder), ignored)) {
    files.remove(manifest_path(folder));
    files.sync_folder(folder);
  }
  files.remove(folder);
}

}  // namespace cistern::ps
