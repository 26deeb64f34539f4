#include "common/nn/cpu/sparse_gemm.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <vector>

#include "common/base/random.h"

namespace cistern::nn::cpu {
namespace {

constexpr float kBetweenRows = -77;

// Small whole numbers, so that every order of summing gives the same result.
struct Numbers {
  Numbers(uint32_t rows, uint32_t columns, uint32_t percent_zeros, Random& random)
      : floats((rows - 1) * size_t{columns + 3} + columns, kBetweenRows),
        matrix{floats.data(), rows, columns, columns + 3} {
    for (uint32_t row = 0; row < rows; ++row) {
      for (uint32_t column = 0; column < columns; ++column)
        matrix.row(row)[column] = random.below(100) < percent_zeros ? 0 : static_cast<float>(random.below(8)) - 3.5F;
    }
  }

  std::vector<float> floats;
  Matrix matrix;
};

void expect_equal_products(uint32_t rows, uint32_t terms, uint32_t columns, Transpose form, bool add, Random& random) {
  const auto zeros = static_cast<uint32_t>(random.below(101));
  const Numbers a = form == Transpose::kNo ? Numbers(rows, terms, zeros, random) : Numbers(terms, rows, zeros, random);
  const Numbers b(terms, columns, 0, random);
  Random same = random;
  const Numbers expected(rows, columns, 0, random);
  const Numbers found(rows, columns, 0, same);
  if (!add) found.matrix.row(rows - 1)[columns - 1] = NAN;
  gemm(a.matrix, form, b.matrix, {expected.matrix, add});
  sparse_gemm(a.matrix, form, b.matrix, {found.matrix, add});
  EXPECT_TRUE(found.floats == expected.floats)
      << rows << " x " << terms << " x " << columns << static_cast<char>(form) << (add ? ", added" : "");
}

TEST(SparseGemm, EqualsTheDenseProductWithEveryInstructionSet) {
  Random random(1);
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().DeInit();
    for (const uint32_t terms : {1, 16, 63, 64, 65, 200, 1024, 1100}) {
      for (const uint32_t columns : {1, 31, 64, 65, 128, 300}) {
        for (const Transpose form : {Transpose::kNo, Transpose::kYes})
          expect_equal_products(1 + random.below(20), terms, columns, form, random.below(2) == 0, random);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  hwy::GetChosenTarget().DeInit();
}

TEST(SparseGemm, PassesOnANanAmongTheZeros) {
  Random random(2);
  const Numbers b(70, 130, 0, random);
  const Numbers c(2, 130, 0, random);
  for (uint32_t term = 0; term < 70; ++term) {
    const Numbers a(2, 70, 100, random);
    a.matrix.row(1)[term] = NAN;
    sparse_gemm(a.matrix, Transpose::kNo, b.matrix, {c.matrix});
    EXPECT_EQ(c.matrix.row(0)[129], 0);
    EXPECT_TRUE(std::isnan(c.matrix.row(1)[129])) << term;
  }
}

TEST(SparseGemm, IsChosenForWideProductsWithManyZeros) {
  Random random(3);
  EXPECT_TRUE(is_worth_skipping_zeros(Numbers(100, 100, 75, random).matrix, 1024));
  EXPECT_FALSE(is_worth_skipping_zeros(Numbers(100, 100, 50, random).matrix, 1024));
  EXPECT_FALSE(is_worth_skipping_zeros(Numbers(100, 100, 75, random).matrix, 64));
}

}  // namespace
}  // namespace cistern::nn::cpu
