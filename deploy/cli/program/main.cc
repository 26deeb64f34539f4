#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "common/base/error.h"
#include "common/base/text.h"
#include "deploy/cli/arguments.h"
#include "deploy/cli/signals.h"

namespace {

// ZeroMQ allocates every frame that arrives. Left to itself, glibc maps and unmaps the large ones, page by page.
void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

// The usual soft limit of 1,024 is there for select(), which nothing here uses. A caller takes up to three descriptors.
void allow_more_open_files() {
  constexpr rlim_t kWanted = 65536;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kWanted) return;
  limit.rlim_cur = std::min(kWanted, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

int report(const char* message, int status) {
  std::fprintf(stderr, "error: %s\n", cistern::printable(message).c_str());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  ::prctl(PR_SET_NAME, "cistern");
  keep_freed_memory();
  allow_more_open_files();
  cistern::cli::exit_on_stop_signals();
  try {
    return cistern::cli::run_command_line({argv, argv + argc});
  } catch (const cistern::BadInput& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
