#include "common/nn/cuda/numa.h"

#include <sched.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/nn/cuda/survey.h"
#include "common/nn/devices.h"

namespace cistern::nn {
namespace {

// From a list such as "0-15,32-47".
cpu_set_t parse_cores(const std::string& list) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  std::istringstream text(list);
  for (unsigned first = 0; text >> first; text.ignore()) {
    unsigned last = first;
    if (text.peek() == '-') text.ignore() >> last;
    for (unsigned core = first; core <= last && core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

}  // namespace

std::string cuda::bind_near(const std::string& folder) {
  int node = -1;
  std::string list;
  if (!(std::ifstream(folder + "/numa_node") >> node) || node < 0 ||
      !(std::ifstream(folder + "/local_cpulist") >> list)) {
    return "belongs to no NUMA node, so this process is not bound";
  }
  const std::string place = fmt::format("is on NUMA node {} (cores {})", node, list);
  cpu_set_t cores = parse_cores(list);
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) CPU_AND(&cores, &cores, &allowed);
  if (CPU_COUNT(&cores) == 0) return place + ", where this process may not run, so it is not bound";
  std::error_code error;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", error)) {
    if (sched_setaffinity(std::stoi(thread.path().filename()), sizeof cores, &cores) != 0 && errno != ESRCH) {
      return fmt::format("{}, but this process cannot be bound: {}", place, last_system_error());
    }
  }
  if (error) return fmt::format("{}, but this process cannot list its threads: {}", place, error.message());
  return fmt::format("{}; this process is bound to {} of them", place, CPU_COUNT(&cores));
}

std::string bind_to_numa_node(int cuda_index) {
  const cuda::Survey found = cuda::survey();
  std::string bus_id = cuda::usable_gpu(found, cuda_index).pci_bus_id;
  std::ranges::transform(bus_id, bus_id.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return fmt::format("cuda:{} ({}) {}", cuda_index, bus_id, cuda::bind_near("/sys/bus/pci/devices/" + bus_id));
}

}  // namespace cistern::nn
