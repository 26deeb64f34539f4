#include <hwy/targets.h>

#include <cmath>

#include "common/base/error.h"
#include "common/nn/cpu/kernels.h"
#include "common/nn/cpu/key_products.h"
#include "tests/common/nn/suites/reference.h"
#include "tests/common/nn/suites/suites.h"

namespace cistern::nn::testing {
namespace {

// While it lives, Highway sees only the instructions that every CPU of this family has.
struct PortableOnly {
  PortableOnly() { limit_to(HWY_STATIC_TARGET); }
  ~PortableOnly() { limit_to(0); }

  static void limit_to(int64_t targets) {
    hwy::SetSupportedTargetsForTest(targets);
    hwy::GetChosenTarget().DeInit();
  }
};

// A back end keeps the kernels that it was made with.
std::unique_ptr<Backend> portable_backend(const Job& /*job*/) {
  const PortableOnly portable;
  return make_cpu_backend(1);
}

TEST(CpuBackend, ChoosesItsKernelsAtRunTime) {
  if ((hwy::SupportedTargets() & HWY_AVX2) == 0 || HWY_STATIC_TARGET <= HWY_AVX2) {
    GTEST_SKIP() << "needs a CPU with AVX2 and a build that does not assume it";
  }
  const cpu::Kernels* best = &cpu::kernels();
  const PortableOnly portable;
  EXPECT_NE(&cpu::kernels(), best);
}

TEST(CpuBackend, GivesTheSameBitsWhereverItsInputsLie) {
  const Job job = make_job(3, 5, "model: {embedding_dim: 13, mlp: [70, 1, 33], batch_norm: true}");
  const auto model = make_model(job, make_cpu_backend(1));
  for (const uint32_t rows : {1, 100}) {
    const Scenario scenario(job, rows, 1);
    const Outcome first = scenario.run(*model, 0);
    for (size_t shift = 1; shift < 16; ++shift) EXPECT_TRUE(scenario.run(*model, shift) == first) << shift;
  }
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

TEST(CpuBackend, MultipliesEachDistinctKeyOnceWithTheSameBitsOnAnyThreads) {
  const Job job = make_job(13, 6, "model: {cross_layers: 0, mlp: [64, 8], dropout: 0.3}\ntrain: {batch_size: 700}");
  const auto model = make_model(job, make_cpu_backend(3));
  for (const uint32_t rows : {601, 30, 700}) {
    const Scenario scenario = smooth_scenario(job, rows);
    std::vector<Lookup> lookups;
    lookups.reserve(6);
    for (uint32_t slot = 0; slot < 6; ++slot) lookups.push_back({slot, slot, 16, 16 * slot});
    const std::vector<uint64_t> table_starts(6);
    ASSERT_TRUE(cpu::KeyProducts::suits({&scenario.batch, table_starts}, {lookups, 0, 96},
                                        {packed(nullptr, rows, 109), packed(nullptr, rows, 64)}));
    EXPECT_TRUE(scenario.run(*model, 3) == scenario.run(*make_model(job, make_cpu_backend(1)), 0)) << rows;
    const PortableOnly portable;
    EXPECT_EQ(difference(scenario, scenario.run(*model), reference_outcome(scenario), 5e-5), "") << rows;
  }
}

TEST(CpuBackend, ProductsGiveTheSameBitsWithAnyThreadsAndAlignment) {
  for (const char* type : {"dcn_v2, cross_rank: 9", "deepfm", "dlrm", "logistic"}) {
    const Job job =
        make_job(5, 21, fmt::format("model: {{type: {}}}\ntrain: {{batch_size: 1300}}", type), kThreeLabels);
    const Scenario scenario(job, 1201, 1);
    EXPECT_TRUE(scenario.run(*make_model(job, make_cpu_backend(1)), 0) ==
                scenario.run(*make_model(job, make_cpu_backend(3)), 3))
        << type;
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
