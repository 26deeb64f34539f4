// The emulation must fail on the mistakes that it exists to find.
#include "tests/common/nn/cuda/emulation/emulation.h"

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include "common/nn/cuda/runtime/buffers.h"
#include "common/nn/cuda/runtime/kernels.h"

namespace cistern::nn::cuda {
namespace {

// Every test of this program starts on four fresh GPUs, and must leave nothing on them.
class FreshGpus : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { emulation::restart({.gpus = 4}); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { emulation::restart({}); }
};

const bool kListening = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new FreshGpus);
  return true;
}();

class EmulationDeathTest : public testing::Test {
 protected:
  static constexpr uint32_t kFloats = 5;

  EmulationDeathTest() {
    testing::GTEST_FLAG(death_test_style) = "threadsafe";
    input_.reserve(sizeof values_, sizeof values_);
    output_.reserve(sizeof values_, sizeof values_);
    input_.upload(values_, 0);
  }

  void relu(const float* from, uint32_t floats, float* to) {
    kernels::Queue queue{context_.compute()};
    kernels::activate(queue, {.relu = true}, {const_cast<float*>(from), 1, floats, floats}, nullptr,
                      {to, 1, floats, floats});
  }
  void relu() { relu(input_.device(), kFloats, output_.device()); }
  void await_upload() { context_.order(context_.copies(), context_.compute()); }

  float values_[kFloats] = {1, -2, 3, -4, 5};
  // The child of a death test has no listeners.
  const bool restarted_ = (emulation::restart({.gpus = 2}), true);
  Context context_{{}};
  ThreadPool workers_{1};
  StagedBuffer input_{context_, workers_, "input"};
  StagedBuffer output_{context_, workers_, "output"};
};

TEST_F(EmulationDeathTest, CorrectCodeRunsButOnlyOnceTheHostWaits) {
  await_upload();
  relu();
  context_.order(context_.compute(), context_.copies());
  output_.start_download(0, kFloats);
  EXPECT_TRUE(std::isnan(output_.host()[0]));
  output_.finish_download(values_, {});
  EXPECT_EQ(std::vector(values_, values_ + kFloats), std::vector<float>({1, 0, 3, 0, 5}));
}

TEST_F(EmulationDeathTest, AWriteOutOfBounds) {
  await_upload();
  const auto write_at = [&](int shift) {
    relu(input_.device(), kFloats, output_.device() + shift);
    context_.drain();
  };
  EXPECT_DEATH(write_at(1), "out of bounds|AddressSanitizer");
  EXPECT_DEATH(write_at(-1), "out of bounds|AddressSanitizer");
}

TEST_F(EmulationDeathTest, AMissingWaitBeforeAKernel) {
  EXPECT_DEATH(relu(), "missing stream wait: a kernel races with a copy");
}

TEST_F(EmulationDeathTest, AMissingWaitBeforeACopy) {
  await_upload();
  relu();
  EXPECT_DEATH(output_.start_download(0, kFloats), "missing stream wait: a copy races with a kernel");
}

TEST_F(EmulationDeathTest, EachSideTouchingTheOthersMemory) {
  context_.drain();
  EXPECT_DEATH(*input_.device<volatile float>() = 1, "");
  EXPECT_DEATH(relu(values_, kFloats, output_.device()), "a kernel uses memory that is neither on a device nor pinned");
}

TEST_F(EmulationDeathTest, FreedMemoryAndAnotherGpus) {
  context_.drain();
  const float* stale = input_.device();
  input_.reserve(1000, 0);
  EXPECT_DEATH(relu(stale, kFloats, output_.device()), "freed");
  Context other({.index = 1});
  const Owned<void> foreign = other.allocate(sizeof values_, "a test");
  EXPECT_DEATH(relu(), "a GPU that is not selected");
  context_.select();
  EXPECT_DEATH(relu(static_cast<float*>(foreign.get()), kFloats, output_.device()), "the memory of another GPU");
}

TEST(Emulation, RoundsToFp16AsIeeeDoes) {
  const std::pair<float, uint16_t> known[] = {
      {1, 0x3c00},   {-2, 0xc000},       {65519, 0x7bff}, {65520, 0x7c00},      {0x1p-24F, 1},
      {0x1p-25F, 0}, {0x1p-14F, 0x0400}, {1e30F, 0x7c00}, {0x1.002p0F, 0x3c00}, {0x1.006p0F, 0x3c02}};
  for (const auto& [value, bits] : known) EXPECT_EQ(__float2half_rn(value).bits, bits) << value;
  for (uint16_t bits = 0; bits <= 0x7c00; ++bits) ASSERT_EQ(__float2half_rn(__half2float({bits})).bits, bits);
}

}  // namespace
}  // namespace cistern::nn::cuda
