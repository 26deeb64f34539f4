// A block of b stays in the first cache, and each row of a picks from it the rows that it needs.
#include "common/nn/cpu/sparse_gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "common/base/units.h"
#include "common/nn/cpu/memory.h"
#include "common/nn/stride.h"

// Sums are kept in arrays of vectors, which vectors of no fixed size cannot form.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/nn/cpu/sparse_gemm.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cistern::nn::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

constexpr size_t kLanes = hn::MaxLanes(Tag());
constexpr size_t kVectors = 8;  // Enough independent sums to hide the latency of two multipliers.
constexpr size_t kWidth = kVectors * kLanes;
constexpr size_t kBlockTerms = 64;
constexpr size_t kListedTerms = 1024;
// Without AVX-512, compressing and gathering a vector cost far more than a scalar loop.
constexpr bool kCanCompress = kLanes >= 16;

/// The part of `matrix` that lies within so many rows and columns from a corner.
Matrix block_at(const Matrix& matrix, size_t row, size_t rows, size_t column, size_t columns) {
  return matrix.row_range(row, std::min(rows, matrix.rows - row))
      .column_range(column, std::min(columns, matrix.columns - column));
}

/// Copies to rows of kWidth, whose ends become zeros.
void pack(const Matrix& from, float* to) {
  for (size_t row = 0; row < from.rows; ++row, to += kWidth) {
    const float* in = from.row(row);
    if (from.columns < kWidth) {
      std::fill(std::copy_n(in, from.columns, to), to + kWidth, 0.0F);
      continue;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kWidth; i += kLanes) hn::Store(hn::LoadU(Tag(), in + i), Tag(), to + i);
  }
}

/// Brings a block into the second cache, a line at a time.
class Prefetcher {
 public:
  explicit Prefetcher(const Matrix& rest) : rest_(rest) {}

  HWY_INLINE void step() {
    if (rest_.rows == 0) return;
    __builtin_prefetch(rest_.data + column_, 0, 2);
    column_ += kLineFloats;
    if (column_ < rest_.columns) return;
    column_ = 0;
    if (--rest_.rows > 0) rest_.data += rest_.stride;
  }

 private:
  Matrix rest_;
  size_t column_ = 0;
};

/// The elements of `a` that are not zero: block after block of terms, and within a block row after row.
struct Terms {
  /// `first` is the first term of the first row.
  void list(const float* first, size_t rows, size_t row_step, size_t terms, size_t term_step) {
    const hn::RebindToSigned<Tag> integers;
    const auto lanes = hn::Iota(integers, 0);
    const auto lane_starts = hn::Mul(lanes, hn::Set(integers, static_cast<int32_t>(term_step)));
    const auto lane_places = hn::Mul(lanes, hn::Set(integers, kWidth));
    values.resize(std::max(values.size(), rows * terms + kLanes));
    places.resize(values.size());
    starts.assign(rows * divide_up(terms, kBlockTerms) + 1, 0);
    float* const value = values.data();
    int32_t* const place = places.data();
    uint32_t* start = starts.data();
    size_t count = 0;
    for (size_t block = 0; block < terms; block += kBlockTerms) {
      const size_t length = std::min(kBlockTerms, terms - block);
      for (size_t row = 0; row < rows; ++row) {
        const float* in = first + row * row_step + block * term_step;
        size_t term = 0;
        for (; kCanCompress && term + kLanes <= length; term += kLanes) {
          const float* at = in + term * term_step;
          const Vector some = term_step == 1 ? hn::LoadU(Tag(), at) : hn::GatherIndex(Tag(), at, lane_starts);
          const auto kept = hn::Not(hn::Eq(some, hn::Zero(Tag())));  // Unlike Ne, this keeps a NaN.
          const auto their_places = hn::Add(lane_places, hn::Set(integers, static_cast<int32_t>(term * kWidth)));
          hn::StoreU(hn::Compress(some, kept), Tag(), value + count);
          hn::StoreU(hn::Compress(their_places, hn::RebindMask(integers, kept)), integers, place + count);
          count += hn::CountTrue(Tag(), kept);
        }
#pragma GCC unroll 8
        for (; term < length; ++term) {
          const auto bits = std::bit_cast<uint32_t>(in[term * term_step]);
          value[count] = std::bit_cast<float>(bits);
          place[count] = static_cast<int32_t>(term * kWidth);
          count += bits << 1 != 0 ? 1 : 0;
        }
        *++start = count;
      }
    }
  }

  std::vector<float> values;
  std::vector<int32_t> places;   ///< Of their rows in the packed block of b.
  std::vector<uint32_t> starts;  ///< For each block and row, and one more.
};

/// after = before + one block's terms, in the first kUsed vectors of each row. `starts` are those of the block.
template <size_t kUsed>
HWY_NOINLINE void add_block(const Terms& terms, const uint32_t* starts, const float* block, const Matrix& before,
                            const Matrix& after, Prefetcher next_block) {
  const float* values = terms.values.data();
  const int32_t* places = terms.places.data();
  const float* in = before.data;
  float* out = after.data;
  const size_t in_stride = before.stride;
  const size_t out_stride = after.stride;
  size_t term = *starts;
  for (size_t row = 0, rows = after.rows; row < rows; ++row) {
    next_block.step();
    next_block.step();
    next_block.step();
    Vector sums[kUsed];
#pragma GCC unroll 8
    for (size_t v = 0; v < kUsed; ++v) sums[v] = hn::LoadU(Tag(), in + row * in_stride + v * kLanes);
    for (const size_t end = starts[row + 1]; term < end; ++term) {
      const Vector factor = hn::Set(Tag(), values[term]);
      const float* b = block + places[term];
      asm("" : "+r"(b));  // Left as base and index, the address would cost each product a second operation.
#pragma GCC unroll 8
      for (size_t v = 0; v < kUsed; ++v) sums[v] = hn::MulAdd(factor, hn::Load(Tag(), b + v * kLanes), sums[v]);
    }
#pragma GCC unroll 8
    for (size_t v = 0; v < kUsed; ++v) hn::StoreU(sums[v], Tag(), out + row * out_stride + v * kLanes);
  }
}

/// For at most kWidth columns. `room` holds kWidth floats for each row of a block and of `c`.
void multiply_panel(const Terms& terms, const Matrix& b, const Sink& c, const Matrix& next_panel, float* room) {
  static constexpr std::array<float, kWidth> kZeros{};
  const uint32_t rows = c.matrix.rows;
  const Matrix sums = packed(room + kBlockTerms * kWidth, rows, kWidth);
  const bool is_whole = b.columns == kWidth;
  const auto add = b.columns <= kWidth / 2 ? add_block<kVectors / 2> : add_block<kVectors>;
  if (c.add && !is_whole) pack(c.matrix, sums.data);
  Matrix before = !c.add ? Matrix{const_cast<float*>(kZeros.data())} : is_whole ? c.matrix : sums;
  for (size_t term = 0; term < b.rows; term += kBlockTerms, before = sums) {
    const bool is_last = term + kBlockTerms >= b.rows;
    pack(block_at(b, term, kBlockTerms, 0, kWidth), room);
    add(terms, &terms.starts[term / kBlockTerms * rows], room, before, is_last && is_whole ? c.matrix : sums,
        Prefetcher(is_last ? next_panel : block_at(b, term + kBlockTerms, kBlockTerms, 0, kWidth)));
  }
  for (size_t row = 0; !is_whole && row < rows; ++row) std::copy_n(sums.row(row), b.columns, c.matrix.row(row));
}

void multiply_sparse(const Matrix& a, Transpose a_form, const Matrix& b, const Sink& c) {
  thread_local Terms terms;
  const uint32_t rows = c.matrix.rows;
  const auto room = allocate_floats((kBlockTerms + rows) * kWidth);
  const size_t row_step = a_form == Transpose::kNo ? a.stride : 1;
  const size_t term_step = a_form == Transpose::kNo ? 1 : a.stride;
  for (size_t term = 0; term < b.rows; term += kListedTerms) {
    const Matrix part = block_at(b, term, kListedTerms, 0, b.columns);
    terms.list(a.data + term * term_step, rows, row_step, part.rows, term_step);
    for (size_t column = 0; column < b.columns; column += kWidth) {
      const size_t next = column + kWidth;
      multiply_panel(terms, block_at(part, 0, part.rows, column, kWidth),
                     {block_at(c.matrix, 0, rows, column, kWidth), c.add || term > 0},
                     next < b.columns ? block_at(part, 0, kBlockTerms, next, kWidth) : Matrix{}, room.get());
    }
  }
}

}  // namespace cistern::nn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::nn::cpu {

HWY_EXPORT(multiply_sparse);

bool is_worth_skipping_zeros(const Matrix& a, uint32_t result_columns) {
  // Measured: with half zeros the two are level, and listing the terms pays only if they are used often.
  constexpr double kLeastShareOfZeros = 0.6;
  constexpr uint32_t kLeastColumns = 256;
  constexpr uint32_t kSampledRows = 16;
  if (result_columns < kLeastColumns || std::min(a.rows, a.columns) < kSampledRows) return false;
  ptrdiff_t zeros = 0;
  for (size_t sample = 0; sample < kSampledRows; ++sample) {
    const float* row = a.row(sample * a.rows / kSampledRows);
    zeros += std::count(row, row + a.columns, 0.0F);
  }
  return static_cast<double>(zeros) >= kLeastShareOfZeros * kSampledRows * a.columns;
}

void sparse_gemm(const Matrix& a, Transpose a_form, const Matrix& b, const Sink& c) {
  HWY_DYNAMIC_DISPATCH(multiply_sparse)(a, a_form, b, c);
}

}  // namespace cistern::nn::cpu
#endif
