#include <hwy/targets.h>

#include <cmath>

#include "tests/common/nn/suites/reference.h"
#include "tests/common/nn/suites/suites.h"

namespace cistern::nn::testing {
namespace {

// A back end keeps the kernels that it was made with.
std::unique_ptr<Backend> portable_backend(const Job& /*job*/) {
  hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  hwy::GetChosenTarget().DeInit();
  std::unique_ptr<Backend> backend = make_cpu_backend(1);
  hwy::SetSupportedTargetsForTest(0);
  hwy::GetChosenTarget().DeInit();
  return backend;
}

TEST(CpuBackend, GivesTheSameBitsWithAnyNumberOfThreads) {
  const Job job = make_job(13, 21,
                           "model: {cross_layers: 3, mlp: [600, 530, 40], dropout: 0.3, batch_norm: true}\n"
                           "tables: {shared: {columns: [s0, s9, s17]}}\ntrain: {batch_size: 1300}");
  const Scenario scenario(job, 1201, 1);
  const Outcome alone = scenario.run(*make_model(job, make_cpu_backend(1)));
  for (const size_t threads : {2, 3}) {
    const auto model = make_model(job, make_cpu_backend(threads));
    for (int repeat = 0; repeat < 2; ++repeat) EXPECT_TRUE(scenario.run(*model) == alone) << threads << " threads";
  }
}

TEST(Comparison, FailsOnANanOrASmallErrorAnywhere) {
  const Scenario scenario = smooth_scenario(make_job(2, 2, "model: {mlp: [4]}"), 5);
  const Outcome expected = reference_outcome(scenario);
  ASSERT_EQ(difference(scenario, expected, expected, 1e-4), "");
  for (const double error : {double{NAN}, 1e-2}) {
    for (const auto member : {&Outcome::logits, &Outcome::row_gradients, &Outcome::weight_gradients}) {
      for (size_t index = 0; index < (expected.*member).size(); ++index) {
        Outcome wrong = expected;
        (wrong.*member)[index] += error;
        ASSERT_NE(difference(scenario, wrong, expected, 1e-4), "") << index;
        ASSERT_NE(difference(scenario, expected, wrong, 1e-4), "") << index;
      }
    }
    Outcome wrong = expected;
    wrong.loss += error;
    EXPECT_NE(difference(scenario, wrong, expected, 1e-4), "");
  }
}

}  // namespace
}  // namespace cistern::nn::testing

CISTERN_INSTANTIATE_BACKEND_SUITES(Cpu, [](const cistern::Job&) { return cistern::nn::make_cpu_backend(2); });
CISTERN_INSTANTIATE_BACKEND_SUITES(PortableCpu, portable_backend);
