// The back end as shipped, with or without nvcc, on a machine that shows it no GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "common/nn/devices.h"
#include "common/nn/model.h"
#include "tests/support/support.h"

namespace cistern::nn {
namespace {

using ::cistern::testing::bad_input_message;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class WithoutGpu : public ::testing::Test {
 protected:
  WithoutGpu() { setenv("CUDA_VISIBLE_DEVICES", "", 1); }

  const Job job_ = parse_job("data: {train: t.csv, sparse: [a]}", "job.yaml");
};

TEST_F(WithoutGpu, AutoChoosesTheCpuAndSaysWhy) {
  const DeviceChoice choice = choose_devices("auto");
  EXPECT_TRUE(choice.cuda_indices.empty());
  EXPECT_THAT(choice.description, StartsWith("cpu; "));
  EXPECT_NE(make_model(job_, Device{}), nullptr);
}

TEST_F(WithoutGpu, AGpuThatIsAskedForIsAnError) {
  EXPECT_THAT(bad_input_message([] { choose_devices("cuda:0"); }), HasSubstr("cannot use cuda:0: "));
  EXPECT_THAT(bad_input_message([&] { make_model(job_, Device{{0}}); }), HasSubstr("cannot use cuda:0: "));
  EXPECT_THAT(bad_input_message([&] { require_working_gpus(job_, {0}); }), HasSubstr("cannot use cuda:0: "));
}

TEST_F(WithoutGpu, DiagnosisOnlyWarnsAndMemoryCanBePlanned) {
  EXPECT_THAT(to_text(diagnose_gpus()), ::testing::AllOf(HasSubstr("warning "), ::testing::Not(HasSubstr("problem "))));
  EXPECT_EQ(plan_gpu_memory(job_).scoring_rows, job_.train.batch_size);
}

}  // namespace
}  // namespace cistern::nn
