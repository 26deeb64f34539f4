#include "trainer/pipeline/freshest_weights.h"

#include <gtest/gtest.h>

#include <future>

namespace cistern::trainer {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStep = 10min;

ps::Answer answer_at(uint64_t clock) { return {.values = Buffer::allocate(4), .incarnation = 1, .clocks = {clock}}; }

void push(FreshestWeights& weights, uint64_t clock, Duration round_trip) {
  const Time now = Clock::now();
  weights.expect_push(kStep, now - round_trip);
  weights.acknowledge(answer_at(clock), now);
}

TEST(FreshestWeights, ALoneTrainerWithLongStepsWaitsForItsOwnPush) {
  FreshestWeights weights;
  push(weights, 1, kStep / 10);
  weights.expect_push(kStep, Clock::now());
  auto taken = std::async(std::launch::async, [&] { return weights.take(1); });
  EXPECT_EQ(taken.wait_for(10ms), std::future_status::timeout);
  weights.acknowledge(answer_at(2), Clock::now());
  EXPECT_EQ(clock_of(taken.get().value()), 2);
}

TEST(FreshestWeights, NobodyWaitsBesideOtherTrainers) {
  FreshestWeights weights;
  push(weights, 1, kStep / 10);
  push(weights, 3, kStep / 10);
  ASSERT_FALSE(weights.is_worth_waiting());
  weights.expect_push(kStep, Clock::now());
  EXPECT_EQ(clock_of(weights.take(1).value()), 3);
}

TEST(FreshestWeights, OneSlowAnswerDoesNotEndTheWaitingButManyDo) {
  FreshestWeights weights;
  push(weights, 1, kStep / 10);
  push(weights, 2, kStep);
  EXPECT_TRUE(weights.is_worth_waiting());
  for (uint64_t clock = 3; clock < 10; ++clock) push(weights, clock, kStep);
  EXPECT_FALSE(weights.is_worth_waiting());
}

TEST(FreshestWeights, GivesNoneThatAreOldOrOfAnotherIncarnation) {
  FreshestWeights weights;
  weights.offer(answer_at(1), Clock::now() - 1s);
  EXPECT_FALSE(weights.take(1));
  weights.offer(answer_at(5), Clock::now() + kStep);
  weights.offer(answer_at(4), Clock::now() + kStep);
  EXPECT_EQ(clock_of(weights.take(1).value()), 5);
  EXPECT_FALSE(weights.take(2));
}

}  // namespace
}  // namespace cistern::trainer
