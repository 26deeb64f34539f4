#include "trainer/client/gradient_guard.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <vector>

#include "ps/client/control.h"

namespace cistern::trainer {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(GradientGuard, LeavesGradientsWithinTheLimitAlone) {
  for (const double clip_norm : {0.0, 5.0, 100.0}) {
    std::vector<float> gradient{3, -4};
    EXPECT_TRUE(GradientGuard(clip_norm).admit({gradient, {}}));
    EXPECT_THAT(gradient, ElementsAre(3, -4));
  }
}

TEST(GradientGuard, ClipsThePartsJointlyAndLeavesObservationsOut) {
  std::vector<float> rows{3};
  std::vector<float> dense{0, -4};
  const std::vector<float> observations{1000};
  EXPECT_TRUE(GradientGuard(1).admit({rows, dense}, observations));
  EXPECT_THAT(rows, ElementsAre(FloatEq(0.6F)));
  EXPECT_THAT(dense, ElementsAre(0, FloatEq(-0.8F)));
}

TEST(GradientGuard, CountsEveryValueOfAnyLength) {
  for (const size_t size : {1023, 1024, 1025, 1'000'003}) {
    std::vector<float> gradient(size, 3);
    EXPECT_TRUE(GradientGuard(1).admit({gradient}));
    EXPECT_THAT(gradient, Each(FloatEq(static_cast<float>(1 / std::sqrt(size))))) << size;
  }
}

TEST(GradientGuard, FindsABadValueAnywhere) {
  for (const float bad : {kNan, kInfinity, -kInfinity, 1e30F}) {
    for (const size_t place : {0, 17, 1023, 1024, 2047, 2099}) {
      std::vector<float> good{1};
      std::vector<float> values(2100, 1);
      values[place] = bad;
      EXPECT_FALSE(GradientGuard(0).admit({good, values})) << bad << " at " << place;
      EXPECT_FALSE(GradientGuard(1).admit({good}, values)) << bad << " at " << place;
    }
  }
}

TEST(GradientGuard, FailsTheJobOnlyForSkipsInARow) {
  GradientGuard guard(0);
  std::vector<float> good{1};
  std::vector<float> bad{kNan};
  const auto skip_all_that_are_allowed = [&] {
    for (int skip = 1; skip < GradientGuard::kMaxSkipsInARow; ++skip) EXPECT_FALSE(guard.admit({bad}));
  };
  skip_all_that_are_allowed();
  EXPECT_TRUE(guard.admit({good}));
  skip_all_that_are_allowed();
  EXPECT_THROW(guard.admit({bad}), ps::JobError);
}

}  // namespace
}  // namespace cistern::trainer
