#include "common/nn/cpu/workers.h"

#include <algorithm>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "common/base/units.h"
#include "common/nn/cpu/kernels.h"
#include "common/nn/cpu/memory.h"

namespace cistern::nn::cpu {
namespace {

// Enough for a task to outweigh waking a thread.
constexpr size_t kTaskFloats = 32768;
constexpr uint32_t kMaxPartialSums = 64;

uint32_t task_rows(size_t columns) { return divide_up(kTaskFloats, columns); }

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // FTZ and DAZ in MXCSR.
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1U << 24;  // FZ in FPCR.
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
#endif

}  // namespace

Tiling::Tiling(uint32_t length, uint32_t longest)
    : length_(length),
      tile_length_(round_up(divide_up(length, divide_up(length, longest)), 16)),
      size_(divide_up(length, tile_length_)) {}

Range Tiling::operator[](size_t tile) const {
  const uint32_t first = tile * tile_length_;
  return {first, std::min(tile_length_, length_ - first)};
}

FlushDenormals::FlushDenormals() : before_(float_mode()) { set_float_mode(before_ | kFlushBits); }
FlushDenormals::~FlushDenormals() { set_float_mode(before_); }

void Workers::for_each(size_t tasks, const std::function<void(size_t)>& work) {
  pool_.for_each(tasks, [&](size_t task, size_t) {
    const FlushDenormals flush;
    work(task);
  });
}

void Workers::for_rows(uint32_t rows, size_t columns, const std::function<void(Range)>& work) {
  const Tiling tiles(rows, task_rows(columns));
  for_each(tiles.size(), [&](size_t tile) { work(tiles[tile]); });
}

float* Workers::sum_rows(uint32_t rows, size_t columns, size_t width, const std::function<void(Range, float*)>& work) {
  const Tiling tiles(rows, std::max<uint32_t>(task_rows(columns), divide_up(rows, kMaxPartialSums)));
  const size_t padded = round_up(width, 16);
  float* sums = parts(tiles.size(), padded);
  for_each(tiles.size(), [&](size_t tile) {
    std::fill_n(sums + tile * padded, padded, 0.0F);
    work(tiles[tile], sums + tile * padded);
  });
  add_parts(tiles.size(), padded, sums);
  return sums;
}

float* Workers::parts(size_t count, size_t width) {
  if (parts_floats_ < count * width) {
    parts_ = allocate_floats(count * width);
    parts_floats_ = count * width;
  }
  return parts_.get();
}

void Workers::add_parts(size_t count, size_t width, float* total) {
  constexpr size_t kChunk = 8192;
  const Kernels& simd = kernels();
  for_each(divide_up(width, kChunk), [&](size_t chunk) {
    const size_t first = chunk * kChunk;
    const size_t length = std::min(kChunk, width - first);
    if (total != parts_.get()) std::copy_n(parts_.get() + first, length, total + first);
    for (size_t part = 1; part < count; ++part)
      simd.add_scaled(1, parts_.get() + part * width + first, total + first, length);
  });
}

}  // namespace cistern::nn::cpu
