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
    EXPECT_EQ(window_.send(), pull_);
    EXPECT_TRUE(entering_.get());
  }
}

TEST_F(WindowTest, TheClocksTellWhetherAPushOvertookAnEarlierOne) {
  const auto verdicts = [this](const std::vector<ps::Clocks>& answers) {
    fill(answers.size());
    for (size_t push = 0; push < answers.size(); ++push) window_.send();
    std::string found;
    for (const ps::Clocks& clocks : answers) found += window_.acknowledged(clocks) ? 'y' : 'n';
    return found;
  };
  EXPECT_EQ(verdicts({{5, 8}, {6, 9}, {9, 10}}), "yyy");
  EXPECT_EQ(verdicts({{1, 1}}), "y") << "only pushes that were in flight together count";
  EXPECT_EQ(verdicts({{5, 9}, {6, 7}, {7, 8}, {8, 10}}), "ynny");
  EXPECT_EQ(verdicts({{5}, {5}}), "yn");
  EXPECT_EQ(verdicts({{5}, {6, 6}}), "yn");
  EXPECT_EQ(verdicts({{}, {6}}), "yy") << "an expired push has nothing to wait for";
}

TEST_F(WindowTest, ALowerLimitLetsEarlierPushesGoAlone) {
  fill(2);
  queue(0);
  EXPECT_EQ(window_.send(), nullptr);
  EXPECT_EQ(window_.send(), pull_);
  EXPECT_TRUE(entering_.get());
}

TEST_F(WindowTest, AStepThatOffersNoPullWaitsForTheAcknowledgement) {
  fill(1);
  queue(0, false);
  EXPECT_EQ(window_.send(), nullptr);
  EXPECT_TRUE(still_waits());
  window_.acknowledged({1});
  EXPECT_FALSE(entering_.get());
}

}  // namespace
}  // namespace cistern::trainer
