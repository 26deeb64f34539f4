#include "common/nn/cpu/picked_rows.h"

#include <algorithm>
#include <array>

// Sums are kept in arrays of vectors, which vectors of no fixed size cannot form.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/nn/cpu/picked_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cistern::nn::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// So many vectors of so many lanes, side by side.
template <size_t kCount, size_t kMostLanes>
struct Strip {
  using Tag = hn::CappedTag<float, kMostLanes>;
  static constexpr size_t kVectors = kCount;
  static constexpr size_t kLanes = hn::MaxLanes(Tag());
};

/// Calls `work(strip, first column)` for the widest strips that cover the columns.
template <typename Work>
HWY_INLINE void for_strips(size_t columns, const Work& work) {
  size_t column = 0;
  const auto cover = [&]<typename S>(S strip) HWY_ATTR {
    for (; column + S::kVectors * S::kLanes <= columns; column += S::kVectors * S::kLanes) work(strip, column);
  };
  cover(Strip<2, 16>());
  if constexpr (Strip<1, 16>::kLanes > kPickedColumns) cover(Strip<1, 16>());
  if constexpr (Strip<1, 16>::kLanes >= kPickedColumns) cover(Strip<1, kPickedColumns>());
}

/// sums[i] += factors(i) * the strip at `from`
template <typename S, size_t kRows, typename Vector, typename Factors>
HWY_INLINE void add_term(Vector (&sums)[kRows][S::kVectors], const float* from, const Factors& factors) {
  const typename S::Tag d;
  Vector terms[S::kVectors];
#pragma GCC unroll 2
  for (size_t v = 0; v < S::kVectors; ++v) terms[v] = hn::LoadU(d, from + v * S::kLanes);
#pragma GCC unroll 8
  for (size_t i = 0; i < kRows; ++i) {
    const Vector factor = hn::Set(d, factors(i));
#pragma GCC unroll 2
    for (size_t v = 0; v < S::kVectors; ++v) sums[i][v] = hn::MulAdd(factor, terms[v], sums[i][v]);
  }
}

template <typename S, size_t kRows, typename Vector>
HWY_INLINE void clear(Vector (&sums)[kRows][S::kVectors]) {
#pragma GCC unroll 16
  for (size_t i = 0; i < kRows * S::kVectors; ++i) sums[i / S::kVectors][i % S::kVectors] = hn::Zero(typename S::Tag());
}

template <typename S, typename Vector>
HWY_INLINE void add_to(float* to, const Vector (&sums)[S::kVectors]) {
  const typename S::Tag d;
#pragma GCC unroll 2
  for (size_t v = 0; v < S::kVectors; ++v, to += S::kLanes) hn::StoreU(hn::Add(hn::LoadU(d, to), sums[v]), d, to);
}

HWY_FLATTEN void products(size_t count, const Picked& given_in, const Matrix& given_b, const Picked& given_out) {
  constexpr size_t kRows = 6;
  constexpr size_t kAhead = 2 * kRows;
  // Copies, which no store can be thought to change.
  const Picked in = given_in, out = given_out;
  const Matrix b = given_b;
  for (size_t first = 0; first < count; first += kRows) {
    const size_t used = std::min(kRows, count - first);
    std::array<const float*, kRows> from;
    std::array<float*, kRows> to;
#pragma GCC unroll 6
    for (size_t i = 0; i < kRows; ++i) {
      from[i] = in[first + std::min(i, used - 1)];
      to[i] = out[first + std::min(i, used - 1)];
      __builtin_prefetch(in[std::min(first + i + kAhead, count - 1)]);
    }
    for_strips(b.columns, [&]<typename S>(S, size_t column) HWY_ATTR {
      hn::Vec<typename S::Tag> sums[kRows][S::kVectors];
      clear<S>(sums);
#pragma GCC unroll 2
      for (size_t term = 0; term < b.rows; ++term)
        add_term<S>(sums, b.row(term) + column, [&](size_t i) { return from[i][term]; });
#pragma GCC unroll 6
      for (size_t i = 0; i < kRows; ++i) {
        if (i < used) add_to<S>(to[i] + column, sums[i]);
      }
    });
  }
}

HWY_FLATTEN void rows(size_t count, const Picked& given_in, const float* scales, const Picked& given_out) {
  constexpr size_t kAhead = 8;
  const Picked in = given_in, out = given_out;
  for (size_t pick = 0; pick < count; ++pick) {
    const float* from = in[pick];
    const float* later = in[std::min(pick + kAhead, count - 1)];
    float* to = out[pick];
    const float scale = scales == nullptr ? 1 : scales[pick];
    for_strips(out.matrix.columns, [&]<typename S>(S, size_t column) HWY_ATTR {
      const typename S::Tag d;
      __builtin_prefetch(later + column);
#pragma GCC unroll 2
      for (size_t at = column; at < column + S::kVectors * S::kLanes; at += S::kLanes)
        hn::StoreU(hn::MulAdd(hn::Set(d, scale), hn::LoadU(d, from + at), hn::LoadU(d, to + at)), d, to + at);
    });
  }
}

template <typename S, size_t kRows>
HWY_INLINE void add_block(size_t count, const float* const* left, const float* const* right, const Matrix& total,
                          size_t row, size_t column) {
  hn::Vec<typename S::Tag> sums[kRows][S::kVectors];
  clear<S>(sums);
#pragma GCC unroll 2
  for (size_t pick = 0; pick < count; ++pick) {
    const float* factors = left[pick] + row;
    add_term<S>(sums, right[pick] + column, [&](size_t i) { return factors[i]; });
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kRows; ++i) add_to<S>(total.row(row + i) + column, sums[i]);
}

HWY_FLATTEN void outer_products(size_t count, const Picked& left, const Picked& right, const Matrix& total) {
  constexpr size_t kPicks = 64;  // Their rows stay in the first cache while each block of the sums passes over them.
  std::array<const float*, kPicks> lefts, rights;
  for (size_t first = 0; first < count; first += kPicks) {
    const size_t used = std::min(kPicks, count - first);
    for (size_t i = 0; i < used; ++i) {
      __builtin_prefetch(lefts[i] = left[first + i]);
      rights[i] = right[first + i];
    }
    for_strips(total.columns, [&]<typename S>(S, size_t column) HWY_ATTR {
      constexpr size_t kRows = 8 / S::kVectors;
      size_t row = 0;
      for (; row + kRows <= total.rows; row += kRows)
        add_block<S, kRows>(used, lefts.data(), rights.data(), total, row, column);
      for (; row < total.rows; ++row) add_block<S, 1>(used, lefts.data(), rights.data(), total, row, column);
    });
  }
}

}  // namespace cistern::nn::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cistern::nn::cpu {

HWY_EXPORT(products);
HWY_EXPORT(rows);
HWY_EXPORT(outer_products);

void add_products(size_t count, const Picked& in, const Matrix& b, const Picked& out) {
  HWY_DYNAMIC_DISPATCH(products)(count, in, b, out);
}

void add_rows(size_t count, const Picked& in, const float* scales, const Picked& out) {
  HWY_DYNAMIC_DISPATCH(rows)(count, in, scales, out);
}

void add_outer_products(size_t count, const Picked& left, const Picked& right, const Matrix& sums) {
  HWY_DYNAMIC_DISPATCH(outer_products)(count, left, right, sums);
}

}  // namespace cistern::nn::cpu
#endif
