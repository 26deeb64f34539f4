#include "tests/common/nn/cuda/emulation/machine.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "common/base/files.h"

namespace cistern::emulation {
namespace {

std::mutex mutex;
thread_local int selected = 0;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

uint64_t number(const char* name, uint64_t fallback) {
  if (variable(name).empty()) return fallback;
  const auto value = parse_bytes(variable(name));
  if (!value) misuse(fmt::format("{} is no number", name));
  return *value;
}

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<int> visible_gpus(int count) {
  std::vector<int> visible;
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) {
    for (int gpu = 0; gpu < count; ++gpu) visible.push_back(gpu);
  }
  std::istringstream list(variable("CUDA_VISIBLE_DEVICES"));
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) visible.push_back(gpu);
  return visible;
}

void start(Machine& state, const Settings& settings) {
  const std::string kind = settings.fault.substr(0, settings.fault.find(':'));
  const std::vector<std::string> kinds = {"",           "no_driver",       "old_driver",      "missing_library",
                                          "allocation", "illegal_address", "hung_collective", "failed_collective"};
  if (std::ranges::count(kinds, kind) == 0) misuse("there is no fault " + settings.fault);
  state = {.settings = settings, .once_file = variable("CISTERN_EMULATED_FAULT_ONCE")};
  for (const int gpu : visible_gpus(settings.gpus)) {
    state.devices.push_back({.physical = gpu, .taken = gpu < std::ssize(settings.taken) ? settings.taken[gpu] : 0});
  }
}

void log_exit() {
  const Call call;
  for (int device = 0; device < std::ssize(machine().devices); ++device) {
    const uint64_t bytes = machine().devices[device].usage.bytes;
    if (bytes > 0) account(device, "exit", -static_cast<int64_t>(bytes));
  }
}

bool fire() {
  Machine& state = machine();
  if (!state.once_file.empty()) {
    const int file = open(state.once_file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0644);
    if (file < 0) return false;
    close(file);
    state.once_file.clear();
  }
  ++state.counts.faults_fired;
  if (selected < std::ssize(state.devices)) account(selected, "fault", 0);
  return true;
}

}  // namespace

void misuse(const std::string& what) {
  std::fprintf(stderr, "emulated GPU: %s\n", what.c_str());
  std::abort();
}

Machine& machine() {
  static Machine* const state = [] {
    Settings settings;
    settings.gpus = static_cast<int>(number("CISTERN_EMULATED_GPUS", settings.gpus));
    settings.memory = number("CISTERN_EMULATED_MEMORY", settings.memory);
    settings.capability = static_cast<int>(number("CISTERN_EMULATED_CAPABILITY", settings.capability));
    settings.fault = variable("CISTERN_EMULATED_FAULT");
    settings.log = variable("CISTERN_EMULATED_LOG");
    auto* fresh = new Machine;
    start(*fresh, settings);
    std::atexit(log_exit);
    return fresh;
  }();
  return *state;
}

Call::Call() : lock_(mutex) {}

Call::~Call() {
  for (int device = 0; device < std::ssize(machine().devices); ++device) set_open(device, false);
}

int current_device() { return selected; }
void select_device(int device) { selected = device; }

cudaError_t enter_device(const char* function) {
  if (is_capturing()) misuse(fmt::format("{} was called while this thread captures a graph", function));
  const Device& device = machine().devices.at(selected);
  if (device.usage.bytes == 0)
    misuse(fmt::format("{} came before cudaSetDevice, so it would open GPU {} by accident", function, selected));
  return device.failure;
}

bool fault_fires(std::string_view kind, uint64_t occurrence) {
  const std::string& fault = machine().settings.fault;
  if (!fault.starts_with(std::string(kind) + ":")) return false;
  const uint64_t first = std::strtoull(fault.c_str() + kind.size() + 1, nullptr, 10);
  return (occurrence == first || (occurrence > first && fault.ends_with('+'))) && fire();
}

bool fault_holds(std::string_view text) {
  const std::string& fault = machine().settings.fault;
  return !fault.empty() && text.starts_with(fault) && fire();
}

void account(int device, const char* event, int64_t change) {
  Device& gpu = machine().devices[device];
  gpu.usage.bytes += change;
  gpu.usage.peak_bytes = std::max(gpu.usage.peak_bytes, gpu.usage.bytes);
  const std::string& path = machine().settings.log;
  if (path.empty()) return;
  const int file = open(path.c_str(), O_CREAT | O_APPEND | O_WRONLY | O_CLOEXEC, 0644);
  const std::string line = fmt::format(R"({{"pid": {}, "device": {}, "event": "{}", "bytes": {}}})", getpid(),
                                       gpu.physical, event, gpu.usage.bytes);
  if (file < 0 || !write_all(file, line + "\n")) misuse(fmt::format("cannot write {}: {}", path, last_system_error()));
  close(file);
}

void restart(const Settings& settings) {
  const Call call;
  if (!machine().allocations.empty() || !machine().streams.empty()) misuse("memory or a stream has been leaked");
  start(machine(), settings);
  selected = 0;
}

Counts counts() {
  const Call call;
  return machine().counts;
}

Usage usage(int device) {
  const Call call;
  return machine().devices.at(device).usage;
}

}  // namespace cistern::emulation
