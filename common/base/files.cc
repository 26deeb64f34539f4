#include "common/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cistern {
namespace {

std::string folder_of(const std::string& path) { return std::filesystem::absolute(path).parent_path(); }

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Descriptor Descriptor::open(const std::string& path, int flags) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0666));
}

std::string last_system_error() { return std::generic_category().message(errno); }

std::string read_file(const std::string& path, uint64_t max_bytes) {
  const auto file = Descriptor::open(path, O_RDONLY);
  if (!file) throw BadInput("cannot open {}: {}", path, last_system_error());
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = ::read(file.number(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw BadInput("cannot read {}: {}", path, last_system_error());
    content.append(chunk.data(), count);
    if (content.size() > max_bytes) throw BadInput("{} is larger than the limit of {}", path, format_bytes(max_bytes));
  }
  return content;
}

bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = ::write(descriptor, content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

void write_file_atomically(const std::string& path, std::string_view content) {
  const std::string partial = path + ".partial";
  const auto file = Descriptor::open(partial, O_WRONLY | O_CREAT | O_TRUNC);
  if (!file || !write_all(file.number(), content) || ::fsync(file.number()) != 0 ||
      ::rename(partial.c_str(), path.c_str()) != 0) {
    const std::string cause = last_system_error();
    ::unlink(partial.c_str());
    throw Error("cannot write {}: {}", path, cause);
  }
  sync_folder(folder_of(path));
}

void sync_folder(const std::string& folder) {
  const auto opened = Descriptor::open(folder, O_RDONLY | O_DIRECTORY);
  if (!opened || (::fsync(opened.number()) != 0 && errno != EINVAL)) {
    throw Error("cannot sync {}: {}", folder, last_system_error());
  }
}

void create_empty_file(const std::string& path) {
  if (!Descriptor::open(path, O_WRONLY | O_CREAT | O_TRUNC))
    throw Error("cannot create {}: {}", path, last_system_error());
  sync_folder(folder_of(path));
}

void remove_file(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw Error("cannot remove {}: {}", path, last_system_error());
  sync_folder(folder_of(path));
}

std::string unused_name(const std::string& stem, const std::string& extension) {
  std::string name = stem + extension;
  std::error_code ignored;
  for (int copy = 2; std::filesystem::exists(name, ignored); ++copy)
    name = fmt::format("{}-{}{}", stem, copy, extension);
  return name;
}

TemporaryFolder::TemporaryFolder(const std::string& parent) {
  const std::string base = parent.empty() ? std::filesystem::temp_directory_path().string() : parent;
  path_ = base + "/cistern-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) throw Error("cannot create a folder in {}: {}", base, last_system_error());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace cistern
