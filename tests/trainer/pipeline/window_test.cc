#include "trainer/pipeline/window.h"

#include <gtest/gtest.h>

#include <future>

namespace cistern::trainer {
namespace {

using namespace std::chrono_literals;

class WindowTest : public testing::Test {
 protected:
  ~WindowTest() override { window_.close(); }

  void fill(uint32_t steps) {
    for (uint32_t step = 0; step < steps; ++step) ASSERT_FALSE(window_.enter(steps - 1, pull_));
  }

  /// Has one more step wait on another thread.
  void queue(uint32_t others, bool offers = true) {
    entering_ = std::async(std::launch::async, [=, this] { return window_.enter(others, offers ? pull_ : nullptr); });
    while (offers && !window_.has_offer()) std::this_thread::yield();
    ASSERT_TRUE(still_waits());
  }

  bool still_waits() const { return entering_.wait_for(10ms) == std::future_status::timeout; }

  BufferPool pool_;
  const std::shared_ptr<const ps::Route> pull_ =
      std::make_shared<const ps::Route>(ps::Route(std::make_shared<const ps::View>(), {}, {}, pool_));
  Window window_;
  std::future<bool> entering_;
};

TEST_F(WindowTest, ThePushThatMakesRoomCarriesThePull) {
  fill(2);
  for (int unacknowledged = 0; unacknowledged < 2; ++unacknowledged) {
    queue(1);
    EXPECT_EQ(window_.send(7), pull_);
    EXPECT_TRUE(entering_.get());
  }
}

TEST_F(WindowTest, APushVouchesOnlyForThoseOfItsOwnLease) {
  fill(2);
  queue(1);
  EXPECT_EQ(window_.send(7), pull_);
  EXPECT_TRUE(entering_.get());
  queue(1);
  EXPECT_EQ(window_.send(8), nullptr);
  window_.acknowledged();
  EXPECT_TRUE(still_waits());
  window_.acknowledged();
  EXPECT_FALSE(entering_.get());
}

TEST_F(WindowTest, ALowerLimitLetsEarlierPushesGoAlone) {
  fill(2);
  queue(0);
  EXPECT_EQ(window_.send(7), nullptr);
  EXPECT_EQ(window_.send(7), pull_);
  EXPECT_TRUE(entering_.get());
}

TEST_F(WindowTest, AStepThatOffersNoPullWaitsForTheAcknowledgement) {
  fill(1);
  queue(0, false);
  EXPECT_EQ(window_.send(7), nullptr);
  EXPECT_TRUE(still_waits());
  window_.acknowledged();
  EXPECT_FALSE(entering_.get());
}

}  // namespace
}  // namespace cistern::trainer
