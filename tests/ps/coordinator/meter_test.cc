#include "ps/coordinator/meter.h"

#include <gtest/gtest.h>

namespace cistern::ps {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kBatch = 10;
constexpr double kLoss = 0.5;
constexpr double kRate = 0.1;

Tally applied(uint64_t batches) { return {.batches = batches, .samples = batches * kBatch}; }

Heartbeat after_training(uint64_t batches) {
  Heartbeat heartbeat;
  heartbeat.trainer.totals = {.batches = batches,
                              .samples = batches * kBatch,
                              .loss = kLoss * static_cast<double>(batches * kBatch),
                              .recomputed = batches / 50};
  return heartbeat;
}

/// The trainer has reported all 100 batches, and a record was taken when the servers had reported 90.
class TrainerAhead : public ::testing::Test {
 protected:
  void SetUp() override {
    meter_.start(applied(0), 100, start_);
    meter_.count(after_training(0), after_training(100));
    meter_.observe(applied(90), start_ + 1s);
    const TrainingRecord record = meter_.take_record(false, kRate, start_ + 1s).value_or(TrainingRecord{});
    ASSERT_EQ(record.step, 90);
    ASSERT_EQ(record.recomputed, 2);
  }

  Time start_;
  Meter meter_;
};

TEST_F(TrainerAhead, TheLastRecordStillHasTheLastStep) {
  meter_.observe(applied(100), start_ + 3s);
  EXPECT_FALSE(meter_.take_record(false, kRate, start_ + 3s));

  const TrainingRecord record = meter_.take_record(true, kRate, start_ + 3s).value_or(TrainingRecord{});
  EXPECT_EQ(record.step, 100);
  EXPECT_EQ(record.samples, 1000);
  EXPECT_EQ(record.seconds, 3);
  EXPECT_EQ(record.samples_per_second, 50);
  EXPECT_EQ(record.loss, kLoss);
  EXPECT_EQ(record.recomputed, 0);
  EXPECT_FALSE(meter_.take_record(true, kRate, start_ + 4s));
}

TEST_F(TrainerAhead, NoLossIsRepeatedFromBeforeANewStart) {
  meter_.start(applied(50), 100, start_ + 2s);
  meter_.observe(applied(60), start_ + 3s);
  EXPECT_FALSE(meter_.take_record(true, kRate, start_ + 3s));
}

}  // namespace
}  // namespace cistern::ps
