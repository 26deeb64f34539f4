#include "common/base/allowed_paths.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace cistern {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVariable = "CISTERN_ALLOW";

std::string allowed_folders() { return environment_variable(kVariable); }

bool is_within(const fs::path& path, const std::string& folder) {
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  return !error && std::mismatch(real.begin(), real.end(), path.begin(), path.end()).first == real.end();
}

}  // namespace

bool has_allowed_folders() { return !allowed_folders().empty(); }

void allow_folder(const std::string& folder) {
  if (folder.empty() || fs::absolute(folder).string().find(':') != std::string::npos) {
    throw BadInput("--allow needs a folder with no ':' in its path, not {}", quote(folder));
  }
  const std::string before = has_allowed_folders() ? allowed_folders() + ":" : "";
  ::setenv(kVariable, (before + fs::absolute(folder).string()).c_str(), 1);
}

void require_allowed(const std::string& path, std::string_view what) {
  if (!has_allowed_folders()) return;
  std::error_code error;
  // Twice, since `absent/../link` loses its first two parts before the link is followed.
  const fs::path real = fs::weakly_canonical(fs::weakly_canonical(path, error), error);
  const bool is_sound = !error && path.find('\0') == std::string::npos;
  std::istringstream folders(allowed_folders());
  for (std::string folder; is_sound && std::getline(folders, folder, ':');) {
    if (is_within(real, folder)) return;
  }
  throw Error("the coordinator names {} as {}, which is outside {}; if that is right, add its folder with --allow",
              printable(path), what, allowed_folders());
}

}  // namespace cistern
