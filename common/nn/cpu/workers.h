#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "common/base/thread_pool.h"

namespace cistern::nn::cpu {

struct Range {
  uint32_t first = 0;
  uint32_t count = 0;

  uint32_t end() const { return first + count; }
};

/// Cuts a length into nearly equal tiles. All but the last are multiples of 16.
class Tiling {
 public:
  Tiling(uint32_t length, uint32_t longest);

  size_t size() const { return size_; }
  Range operator[](size_t tile) const;

 private:
  uint32_t length_;
  uint32_t tile_length_;
  size_t size_;
};

/// While it lives, this thread treats denormal numbers as zeros: they can cost a hundred times as much.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  uint64_t before_ = 0;
};

/// Spreads work over threads. Work is cut by its shape alone and parts are summed in a fixed order, so no result
/// depends on the number of threads. Every task runs with denormals flushed.
class Workers {
 public:
  explicit Workers(size_t threads) : pool_(threads) {}

  void for_each(size_t tasks, const std::function<void(size_t task)>& work);

  /// Covers the rows of a matrix that has about so many columns.
  void for_rows(uint32_t rows, size_t columns, const std::function<void(Range rows)>& work);

  /// Likewise, while `work` adds to `sums`, which are `width` zeros at first. Returns their total.
  /// That, like the memory of `parts`, lasts until the next call of either.
  float* sum_rows(uint32_t rows, size_t columns, size_t width,
                  const std::function<void(Range rows, float* sums)>& work);

  /// Uninitialised room for `count` partial results of `width` floats, one after the other.
  float* parts(size_t count, size_t width);
  /// Writes their sum to `total`, which may be the first of them.
  void add_parts(size_t count, size_t width, float* total);

 private:
  ThreadPool pool_;
  std::shared_ptr<float> parts_;
  size_t parts_floats_ = 0;
};

}  // namespace cistern::nn::cpu
