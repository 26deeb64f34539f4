#include "common/net/loop.h"

#include <gmock/gmock.h>

#include "common/net/exchange.h"
#include "tests/common/net/peers.h"
#include "tests/support/support.h"

namespace cistern::net {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

TEST(Loop, BurstsOfMidSizedFramesArriveWholeAlignedAndInOrder) {
  const Echo echo;
  Caller caller;
  for (uint64_t number = 0; number < 1500;) {
    std::vector<Message> burst(100);
    for (Message& message : burst) {
      ++number;
      message = request(number, {noise(number % 11), noise(30 + number * 5), noise(4090 + number % 13)});
    }
    caller.send(echo.address, burst);
    for (const Message& sent : burst) expect_echo(caller.next(), sent);
  }
}

TEST(Loop, CarriesLargeAndEmptyFrames) {
  const Echo echo;
  Caller caller;
  const Message sent = request(1, {Buffer(), noise((size_t{70} << 20) + 1), Buffer()});
  caller.send(echo.address, {sent});
  expect_echo(caller.next(), sent);
}

TEST(Header, MayBeLargerThanTheLibrarysOwnLimit) {
  const std::string text(size_t{70} << 20, 'a');
  const Message reply = make_reply(1, wire::Reply::Status::OK, text);
  EXPECT_EQ(Header(reply)->getReply().getText().size(), text.size());
}

TEST(Loop, MissesNoWakeUpInALongBackAndForth) {
  const Echo echo;
  Caller caller;
  for (uint64_t number = 0; number < 1000; ++number) {
    caller.send(echo.address, {request(number)});
    ASSERT_EQ(caller.next_number(), number);
  }
}

TEST(Loop, EachCallerGetsItsOwnReplies) {
  const Echo echo;
  std::vector<Caller> callers(3);
  for (uint64_t i = 0; i < callers.size(); ++i) callers[i].send(echo.address, std::vector(20, request(i)));
  for (uint64_t i = 0; i < 20 * callers.size(); ++i) EXPECT_EQ(callers[i / 20].next_number(), i / 20);
}

TEST(Loop, ReachesAListenerThatComesLate) {
  const ReservedPort port;
  Caller caller;
  caller.send(port.address, {request(1)});
  const Echo echo(port.address);
  EXPECT_EQ(caller.next_number(), 1);
}

TEST(Loop, QueuesOnlySoMuchForAnAbsentPeerAndNeverWaits) {
  constexpr size_t kSent = 20'000;
  const ReservedPort port;
  const auto owner = std::make_shared<std::array<char, 8192>>();
  Caller caller;
  caller.send(port.address, std::vector(kSent, request(1, {Buffer(owner, owner->data(), owner->size())})));
  EXPECT_GT(owner.use_count(), 1);
  EXPECT_LT(owner.use_count(), kSent / 10);
}

TEST(Loop, DropsMalformedMessagesAndGoesOn) {
  const Echo echo;
  Caller caller;
  const Buffer whole = request(1).header;
  Draft other_version(2);
  other_version->setVersion(wire::PROTOCOL_VERSION + 1);
  const Message too_new = other_version.finish();
  EXPECT_THAT(testing::error_message([&] { Header{too_new}; }), HasSubstr("protocol version"));

  caller.send(echo.address, {{Buffer()},
                             {noise(3)},
                             {noise(4001), {noise(10)}},
                             {Buffer::copy_of(whole.data(), whole.size() - 8)},
                             too_new,
                             request(3, std::vector(kMaxFrames + 1, noise(8))),
                             request(4, std::vector(kMaxFrames, noise(8)))});
  const Message reply = caller.next();
  EXPECT_EQ(Header(reply)->getRequest(), 4);
  EXPECT_EQ(reply.frames.size(), kMaxFrames);
}

TEST(Loop, RunsTasksInOrderAndWakesAtTheTimeAskedFor) {
  struct Alarm : Machine {
    void receive(const Peer&, const Message&, Time) override {}
    Time advance(Time now) override {
      if (now < due) return due;
      loop.stop();
      return Time::max();
    }
    Loop loop;
    Time due = Time::max();
  } alarm;
  std::vector<int> order;
  for (const int task : {1, 2, 3}) alarm.loop.post([&, task](Time) { order.push_back(task); });
  alarm.loop.post([&](Time now) { alarm.due = now + 20ms; });
  alarm.loop.run(alarm);
  EXPECT_THAT(order, ::testing::ElementsAre(1, 2, 3));
  EXPECT_GE(Clock::now(), alarm.due);
}

TEST(Loop, NamesAnAddressThatIsTaken) {
  const Echo echo;
  EXPECT_THAT(testing::error_message([&] { Loop().listen(echo.address); }),
              HasSubstr("cannot listen on " + echo.address));
}

TEST(Ask, GivesTheTextOfTheReplyOrNamesTheSilentPeer) {
  const Echo echo("localhost:0");
  EXPECT_EQ(ask(echo.address, request(1), kDeadline), "echo");
  const ReservedPort port;
  EXPECT_THAT(testing::error_message([&] { ask(port.address, request(1), 50ms); }),
              HasSubstr("no answer from the coordinator at " + port.address));
}

TEST(Loop, NamesTheLikelyCauseOfASilence) {
  const ReservedPort vacant;
  Loop loop(Access{});
  std::string cause;
  for (const Time give_up = Clock::now() + kDeadline; cause.empty() && Clock::now() < give_up;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    cause = loop.trouble(vacant.address);
  }
  EXPECT_THAT(cause, HasSubstr("the connection is refused"));
  EXPECT_THAT(loop.trouble("no address"), HasSubstr("is not an address"));
}

TEST(Address, IsAHostAndAPort) {
  for (const char* text : {"127.0.0.1:0", "node-7.example:65535", "[::1]:7070"}) {
    EXPECT_EQ(Address::parse(text).text(), text);
  }
  for (const char* text : {"", "host", ":80", "host:", "host:65536", "host:-1", "host:8o", "tcp://host:80", "a b:1",
                           "#caller:1", "%guest:1", "a\nb:1", "a;b:1", "$(x):1"}) {
    EXPECT_THAT(testing::bad_input_message([&] { Address::parse(text); }), HasSubstr("HOST:PORT")) << text;
  }
}

}  // namespace
}  // namespace cistern::net
