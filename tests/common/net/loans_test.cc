#include "common/net/loans.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "common/base/shared_memory.h"
#include "tests/common/net/peers.h"
#include "tests/support/support.h"

namespace cistern::net {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr size_t kBytes = 2 * shared_memory::kSmallestBytes;

size_t attached_segments() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find(" rw-s 00000000 ") != std::string::npos && line.find("/SYSV") != std::string::npos ? 1 : 0;
  return count;
}

bool is_shared(const Buffer& buffer) { return shared_memory::make_private(buffer).data() != buffer.data(); }

Buffer filled(BufferPool& pool, char letter) {
  Buffer buffer = pool.take(kBytes);
  std::memset(buffer.data(), letter, kBytes);
  return buffer;
}

/// Runs `work` in a child, which starts with no segment. Returns its wait status.
int in_child(const std::function<int()>& work) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(work());
  int status = 0;
  ::waitpid(child, &status, 0);
  return status;
}

class Loans : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!shared_memory::meet(shared_memory::realm())) GTEST_SKIP() << "this system has no System V shared memory";
  }
  void TearDown() override { shared_memory::tidy(Clock::now() + 1h); }

  static Message lend(const Buffer& frame) { return add_trailer(request(1, {frame}), shared_memory::realm()); }

  static Buffer borrow(Message message) {
    EXPECT_EQ(message.frames.at(0).size(), 0) << "it was not lent";
    EXPECT_TRUE(take_trailer(message));
    return message.frames.at(0);
  }

  BufferPool pool_;
};

TEST_F(Loans, MemoryIsUsedAgainOnlyAfterEveryLoanIsBack) {
  Buffer own = filled(pool_, 'a');
  const void* place = own.data();
  std::vector<Buffer> borrowed{borrow(lend(own)), borrow(lend(own))};
  own = {};
  for (; !borrowed.empty(); borrowed.pop_back()) {
    shared_memory::tidy(Clock::now());
    EXPECT_NE(filled(pool_, 'b').data(), place);
    EXPECT_EQ(borrowed.back().text(), std::string(kBytes, 'a'));
  }
  shared_memory::tidy(Clock::now());
  EXPECT_EQ(pool_.take(kBytes).data(), place);
}

TEST_F(Loans, AnOverdueLoanKeepsItsBytesAndIsFreedWithTheBorrower) {
  const size_t before = attached_segments();
  Buffer borrowed = borrow(lend(filled(pool_, 'a')));
  EXPECT_EQ(attached_segments(), before + 2);
  shared_memory::tidy(Clock::now() + shared_memory::kLongestLoan);
  EXPECT_EQ(attached_segments(), before + 1);
  const Buffer next = filled(pool_, 'b');
  EXPECT_EQ(borrowed.text(), std::string(kBytes, 'a'));
  borrowed = {};
  shared_memory::tidy(Clock::now());
  EXPECT_EQ(attached_segments(), before + 1);
}

TEST_F(Loans, AMessageWhoseLenderHasGoneIsLost) {
  const Message late = lend(filled(pool_, 'a'));
  shared_memory::tidy(Clock::now() + shared_memory::kLongestLoan);
  const auto take = [message = late]() mutable { return take_trailer(message) ? 1 : 0; };
  EXPECT_EQ(in_child(take), 0);
}

TEST_F(Loans, AnotherProcessReadsTheBytesAndCannotWriteThem) {
  const Message message = lend(filled(pool_, 'a'));
  EXPECT_EQ(in_child([&] { return borrow(message).text() == std::string(kBytes, 'a') ? 0 : 1; }), 0);
  const int status = in_child([&] {
    std::signal(SIGSEGV, [](int) { ::_exit(77); });
    borrow(message).as<volatile char>()[0] = 'b';
    return 0;
  });
  EXPECT_EQ(WEXITSTATUS(status), 77);
}

TEST_F(Loans, AForkedChildGivesNothingBack) {
  Buffer own = filled(pool_, 'a');
  const void* place = own.data();
  Buffer borrowed = borrow(lend(std::exchange(own, {})));
  EXPECT_EQ(in_child([&] { return (borrowed = {}).size() + attached_segments(); }), 0);
  shared_memory::tidy(Clock::now());
  EXPECT_NE(pool_.take(kBytes).data(), place);
}

TEST_F(Loans, FramesTravelWholeToAnotherRealmOrPastTheLimit) {
  std::vector<Buffer> held{filled(pool_, 'a')};
  EXPECT_EQ(add_trailer(request(1, held), shared_memory::realm() + 1).frames[0].size(), kBytes);
  while (held.size() <= shared_memory::kMaxSegments) held.push_back(pool_.take(kBytes));
  EXPECT_EQ(lend(held.back()).frames[0].size(), kBytes);
}

TEST_F(Loans, RefusesAMalformedTrailer) {
  Message bare = request(1, {noise(12)});
  EXPECT_THAT(testing::error_message([&] { take_trailer(bare); }), HasSubstr("does not end in a list"));
  Message lent = lend(filled(pool_, 'a'));
  lent.frames.erase(lent.frames.begin());
  EXPECT_THAT(testing::error_message([&] { take_trailer(lent); }), HasSubstr("shares frame 0 of 0"));
}

/// Answers with a frame from its pool, whose letter says whether the request's was shared.
class Lender : public Machine {
 public:
  explicit Lender(const Access& access) : loop_(access), address(loop_.listen(kAnyPort)) { loop_.start(*this); }
  ~Lender() override { loop_.join(); }

  void receive(const Peer& peer, const Message& message, Time) override {
    loop_.send(peer, request(1, {filled(pool_, is_shared(message.frames.at(0)) ? 's' : 'p')}));
  }
  Time advance(Time) override { return Time::max(); }

 private:
  BufferPool pool_;
  Loop loop_;

 public:
  const std::string address;
};

TEST_F(Loans, ALocalConnectionSharesBothWaysWhileThatIsAllowed) {
  const Lender lender({});
  Caller caller;
  const auto ask = [&] {
    caller.send(lender.address, {request(1, {filled(pool_, 'a')})});
    return caller.next().frames.at(0);
  };
  EXPECT_EQ(ask().text(), std::string(kBytes, 'p')) << "the caller cannot know yet";
  const Buffer second = ask();
  EXPECT_EQ(second.text(), std::string(kBytes, 's'));
  EXPECT_TRUE(is_shared(second));

  shared_memory::allow(false);
  const Buffer third = ask();
  shared_memory::allow(true);
  EXPECT_EQ(third.text(), std::string(kBytes, 'p'));
  EXPECT_FALSE(is_shared(third));
}

TEST_F(Loans, AFrameThatCannotBeBorrowedIsCopiedWhenItIsRepeated) {
  const Lender lender({});
  Caller caller;
  const auto round_trip = [&] {
    caller.send(lender.address, {request(1, {noise(8)})});
    caller.next();
  };
  round_trip();
  const Buffer whole = filled(pool_, 'a');
  const Buffer misaligned(std::make_shared<Buffer>(whole), whole.as<char>().data() + 1, kBytes - 1);
  caller.send(lender.address, {request(1, {misaligned})});
  round_trip();  // Its answer names the lender's realm again.

  for (const Buffer& frame : {misaligned, whole}) {
    caller.send(lender.address, {request(1, {frame})});
    EXPECT_EQ(caller.next().frames.at(0).text(), std::string(kBytes, 'p'));
  }
}

TEST_F(Loans, APrivatePoolNeverShares) {
  BufferPool own(1, BufferPool::Memory::kPrivate);
  EXPECT_FALSE(is_shared(own.take(kBytes)));
  EXPECT_TRUE(is_shared(pool_.take(kBytes)));
}

TEST_F(Loans, NothingIsSharedOverTcp) {
  const Access insecure{.insecure = true};
  const Lender lender(insecure);
  Caller caller(insecure);
  for (int round = 0; round < 2; ++round) {
    caller.send(lender.address, {request(1, {filled(pool_, 'a')})});
    const Buffer reply = caller.next().frames.at(0);
    EXPECT_EQ(reply.text(), std::string(kBytes, 'p'));
    EXPECT_FALSE(is_shared(reply));
  }
}

}  // namespace
}  // namespace cistern::net
