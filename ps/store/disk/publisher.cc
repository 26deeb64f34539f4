#include "ps/store/disk/publisher.h"

#include <algorithm>
#include <filesystem>

#include "common/base/error.h"

namespace cistern::ps {

bool Publisher::place(const Capture& capture, const StoredFile& file, const std::string& folder) const {
  const auto path_in = [&](const std::string& parent) { return parent + "/" + file.name; };
  const auto has_file = [&](const Published& part) { return std::ranges::find(part.files, file) != part.files.end(); };
  if (files_.link(path_in(capture.folder), path_in(folder))) return std::ranges::none_of(recent_, has_file);
  for (const Published& part : recent_) {
    if (has_file(part) && files_.link(path_in(part.folder), path_in(folder))) return false;
  }
  files_.copy(path_in(capture.folder), path_in(folder), file);
  return true;
}

void Publisher::publish(const Capture& capture, Part part, const std::string& folder, CheckpointOutcome& outcome) {
  constexpr size_t kRemembered = 64;
  std::error_code ignored;
  if (std::filesystem::exists(manifest_path(parent_of(folder)), ignored)) {
    throw Error("cannot write {}: that checkpoint exists already", folder);
  }
  const auto count = [&](uint64_t bytes, bool is_new) {
    outcome.bytes += bytes;
    outcome.new_bytes += is_new ? bytes : 0;
  };

  try {
    files_.remove(folder);  // What a crash left.
    files_.create_folder(folder);
    part.files = capture.sorted_files;
    for (const StoredFile& file : capture.sorted_files) count(file.size, place(capture, file, folder));
    for (const auto& [name, content] : capture.small_files) {
      files_.write(fmt::format("{}/{}", folder, name), content);
      part.files.push_back({name, content.size(), hash_bytes(content)});
      count(content.size(), true);
    }
    const std::string description = to_bytes(part);
    files_.write(description_path(folder), description);
    count(description.size(), true);
    files_.sync_folder(folder);
  } catch (const Error&) {
    std::filesystem::remove_all(folder, ignored);
    throw;
  }

  std::erase_if(recent_, [&](const Published& old) {
    return old.folder == folder || !std::filesystem::exists(old.folder, ignored);
  });
  recent_.push_front({folder, capture.sorted_files});
  if (recent_.size() > kRemembered) recent_.pop_back();
}

}  // namespace cistern::ps
