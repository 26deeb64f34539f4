#include "common/nn/devices.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/nn/cuda/survey.h"

namespace cistern::nn {
namespace {

using cuda::Gpu;

[[noreturn]] void refuse_text(const std::string& request) {
  throw BadInput("--devices is {}; write auto, cpu, a list such as cuda:0,1, or a count such as best:2",
                 quote(request));
}

/// The comma-separated numbers after the colon.
std::vector<int> parse_numbers(const std::string& request) {
  std::vector<int> numbers;
  const char* const end = request.data() + request.size();
  for (const char* at = request.data() + request.find(':'); at != end;) {
    int number = 0;
    const auto [stop, error] = std::from_chars(at + 1, end, number);
    if (error != std::errc() || number < 0 || (stop != end && *stop != ',')) refuse_text(request);
    numbers.push_back(number);
    at = stop;
  }
  return numbers;
}

DeviceChoice choice_of(const std::vector<Gpu>& gpus) {
  DeviceChoice choice;
  std::vector<std::string> descriptions;
  for (const Gpu& gpu : gpus) {
    choice.cuda_indices.push_back(gpu.index);
    descriptions.push_back(describe(gpu));
  }
  choice.description = join(descriptions);
  return choice;
}

std::vector<Gpu> usable(const cuda::Survey& found) {
  std::vector<Gpu> gpus = found.gpus;
  std::erase_if(gpus, [](const Gpu& gpu) { return !gpu.problem.empty(); });
  return gpus;
}

/// A clause for each reason why there are not more GPUs to use.
std::string obstacles(const cuda::Survey& found) {
  std::string text = found.problem.empty() ? "" : "; " + found.problem;
  for (const Gpu& gpu : found.gpus) {
    if (!gpu.problem.empty()) text += fmt::format("; {} cannot be used: {}", describe(gpu), gpu.problem);
  }
  return text;
}

DeviceChoice choose_all() {
  const cuda::Survey found = cuda::survey();
  DeviceChoice choice = choice_of(usable(found));
  if (choice.cuda_indices.empty()) choice.description = "cpu";
  choice.description += obstacles(found);
  return choice;
}

DeviceChoice choose_listed(const std::string& request) {
  const std::vector<int> indices = parse_numbers(request);
  const cuda::Survey found = cuda::survey();
  std::vector<Gpu> gpus;
  for (const int index : indices) {
    if (std::ranges::count(indices, index) > 1) throw BadInput("--devices names cuda:{} twice", index);
    gpus.push_back(usable_gpu(found, index));
  }
  return choice_of(gpus);
}

DeviceChoice choose_best(const std::string& request) {
  const std::vector<int> numbers = parse_numbers(request);
  if (numbers.size() != 1 || numbers[0] == 0) refuse_text(request);
  const size_t count = numbers[0];
  const cuda::Survey found = cuda::survey();
  std::vector<Gpu> gpus = usable(found);
  if (gpus.size() < count) {
    throw UnusableGpu("--devices asks for {}, but the number of usable GPUs is {}{}", request, gpus.size(),
                      obstacles(found));
  }
  if (gpus.size() > count && std::ranges::none_of(gpus, [](const Gpu& gpu) { return gpu.free_bytes.has_value(); })) {
    throw BadInput("--devices {} needs NVML (libnvidia-ml.so.1) to tell the free memory; name the GPUs, as in cuda:0,1",
                   request);
  }
  std::ranges::stable_sort(gpus, std::greater(), &Gpu::free_bytes);
  gpus.resize(count);
  return choice_of(gpus);
}

}  // namespace

std::string cuda::describe(const Gpu& gpu) {
  const std::string free = gpu.free_bytes ? format_bytes(*gpu.free_bytes) + " free of " : "";
  return fmt::format("cuda:{} ({}, {}{})", gpu.index, gpu.name, free, format_bytes(gpu.total_bytes));
}

const Gpu& cuda::usable_gpu(const Survey& found, int index) {
  if (found.gpus.empty()) throw UnusableGpu("cannot use cuda:{}: {}", index, found.problem);
  if (index < 0 || index >= std::ssize(found.gpus)) {
    throw UnusableGpu("cannot use cuda:{}: there is only {}; GPUs count from 0 within CUDA_VISIBLE_DEVICES", index,
                      choice_of(found.gpus).description);
  }
  const Gpu& gpu = found.gpus[index];
  if (!gpu.problem.empty()) throw UnusableGpu("cannot use {}: {}", describe(gpu), gpu.problem);
  return gpu;
}

DeviceChoice choose_devices(const std::string& request) {
  if (request == "cpu") return {.description = "cpu"};
  if (request == "auto") return choose_all();
  if (request.starts_with("cuda:")) return choose_listed(request);
  if (request.starts_with("best:")) return choose_best(request);
  refuse_text(request);
}

}  // namespace cistern::nn
