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

struct OpenFile {
  OpenFile(const std::string& path, int flags) : descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  ~OpenFile() {
    if (descriptor >= 0) ::close(descriptor);
  }
  const int descriptor;
};

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

std::string read_file(const std::string& path, uint64_t max_bytes) {
  const OpenFile file(path, O_RDONLY);
  if (file.descriptor < 0) throw BadInput("cannot open {}: {}", path, last_system_error());
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (const ssize_t count = ::read(file.descriptor, chunk.data(), chunk.size())) {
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
  const OpenFile file(partial, O_WRONLY | O_CREAT | O_TRUNC);
  if (file.descriptor < 0 || !write_all(file.descriptor, content) || ::fsync(file.descriptor) != 0 ||
      ::rename(partial.c_str(), path.c_str()) != 0) {
    const std::string cause = last_system_error();
    ::unlink(partial.c_str());
    throw Error("cannot write {}: {}", path, cause);
  }
  const OpenFile folder(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY);
  if (folder.descriptor < 0 || (::fsync(folder.descriptor) != 0 && errno != EINVAL)) {
    throw Error("cannot sync the folder of {}: {}", path, last_system_error());
  }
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
