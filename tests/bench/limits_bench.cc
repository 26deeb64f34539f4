// What the cores of this machine can do with nothing in the way. Prints JSON; compare_peers.py runs it.
//
//   limits_bench products SECONDS     fp32 matrix products on all cores, at the best of several sizes
//   limits_bench rows SECONDS ROWS    Adagrad on random rows of 128 bytes, with huge pages and prefetch

#include <algorithm>
#include <numeric>

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/thread_pool.h"
#include "common/nn/cpu/gemm.h"
#include "common/nn/cpu/memory.h"
#include "ps/store/optimizers/optimizer.h"

namespace cistern {
namespace {

/// Calls a second, over all cores. Each core makes its own work with `prepare`, and they start together.
double rate_on_all_cores(double seconds, const std::function<std::function<void()>()>& prepare) {
  ThreadPool pool(available_cores());
  std::vector<std::function<void()>> work(pool.size());
  pool.on_each_worker([&](size_t core) { (work[core] = prepare())(); });
  std::vector<double> rates(pool.size());
  pool.on_each_worker([&](size_t core) {
    const Time start = Clock::now();
    for (size_t calls = 1;; ++calls) {
      work[core]();
      const double elapsed = to_seconds(Clock::now() - start);
      rates[core] = calls / elapsed;
      if (elapsed >= seconds) return;
    }
  });
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

std::shared_ptr<float> filled(size_t floats, float value) {
  auto memory = nn::cpu::allocate_floats(floats);
  std::fill_n(memory.get(), floats, value);
  return memory;
}

void time_products(double seconds) {
  // No power of two, whose rows would fall into a few cache sets.
  const std::vector<uint32_t> sides{240, 480, 960, 1920};
  double best = 0;
  for (const uint32_t side : sides) {
    const double calls = rate_on_all_cores(seconds / sides.size(), [side] {
      return [side, memory = filled(size_t{3} * side * side, 0.5F)] {
        const auto matrix = [&](size_t index) { return nn::packed(memory.get() + index * side * side, side, side); };
        nn::cpu::gemm(matrix(0), nn::cpu::Transpose::kNo, matrix(1), {matrix(2)});
      };
    });
    best = std::max(best, calls * 2 * side * side * side);
  }
  fmt::print("{{\"gigaflops\": {}}}\n", best / 1e9);
}

void time_rows(double seconds, size_t rows) {
  constexpr uint32_t kDim = 16;
  constexpr size_t kRowFloats = 2 * kDim;
  constexpr size_t kRowsInCall = 100'000;
  constexpr size_t kAhead = 32;
  const ps::Optimizer adagrad = ps::make_optimizer({.name = "rows", .dim = kDim, .optimizer = {.type = "adagrad"}});
  const ps::Coefficients coefficients = adagrad.coefficients({.rate = 0.05});
  const size_t cores = available_cores();
  const size_t own_rows = std::max<size_t>(rows / cores, 1);
  const double calls = rate_on_all_cores(seconds, [&] {
    return [&, table = filled(own_rows * kRowFloats, 0), gradients = filled(kRowsInCall * kDim, 0.01F),
            random = Random(1)]() mutable {
      Random ahead = random;
      for (size_t i = 0; i < kAhead; ++i) ahead.next();
      for (size_t i = 0; i < kRowsInCall; ++i) {
        const float* later = table.get() + ahead.below(own_rows) * kRowFloats;
        __builtin_prefetch(later, 1);
        __builtin_prefetch(later + kDim, 1);
        adagrad.kernel(coefficients, table.get() + random.below(own_rows) * kRowFloats, gradients.get() + i * kDim);
      }
    };
  });
  fmt::print("{{\"rows_per_second_per_core\": {}}}\n", calls * kRowsInCall / cores);
}

}  // namespace
}  // namespace cistern

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "products") {
    cistern::time_products(std::stod(words[1]));
  } else if (words.size() == 3 && words[0] == "rows") {
    cistern::time_rows(std::stod(words[1]), std::stoul(words[2]));
  } else {
    throw cistern::BadInput("usage: limits_bench products SECONDS | rows SECONDS ROWS");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
