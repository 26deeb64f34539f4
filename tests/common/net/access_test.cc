#include "common/net/access.h"

#include <filesystem>
#include <zmq.hpp>

#include "common/net/handshake.h"
#include "common/net/keys.h"
#include "common/net/socket.h"
#include "tests/common/net/peers.h"
#include "tests/support/support.h"

namespace cistern::net {
namespace {

using testing::bad_input_message;
using testing::comes_true;
using ::testing::HasSubstr;

const Access kInsecure{.insecure = true};

bool reaches(Caller& caller, const Peer& address, LinkState state) {
  caller.send(address, {request(1)});
  return comes_true([&] { return caller.state(address) == state; });
}

class Keyed : public ::testing::Test {
 protected:
  Access make_cluster(const std::string& name) {
    make_cluster_keys(folder_ / name);
    return Access::with_keys(folder_ / name);
  }
  Access make_client(const std::string& name) {
    add_client(folder_ / "cluster", name, folder_ / name);
    return Access::with_keys(folder_ / name);
  }

  const TemporaryFolder folder_;
  const Access cluster_ = make_cluster("cluster");
};

TEST_F(Keyed, FramesOfAnySizeArriveWhole) {
  constexpr size_t kPiece = Socket::kPieceBytes;
  const Echo echo(kAnyPort, cluster_);
  Caller caller(cluster_);
  std::vector<Message> burst;
  for (const size_t size : {size_t{0}, size_t{4097}, kPiece - 1, kPiece, kPiece + 1, 2 * kPiece, 40 * kPiece + 5}) {
    burst.push_back(request(size, {noise(size), Buffer(), noise(size)}));
  }
  burst.push_back(request(1, std::vector(kMaxFrames, noise(kPiece))));
  caller.send(echo.address, burst);
  for (const Message& sent : burst) expect_echo(caller.next(), sent);
  EXPECT_EQ(caller.state(echo.address), LinkState::kUp);
  EXPECT_EQ(echo.from_guests, 0);
}

TEST_F(Keyed, AClientIsAGuestFromWhenItIsAddedUntilItIsRevoked) {
  const Echo echo(kAnyPort, cluster_);
  Caller caller(make_client("alice"));
  caller.send(echo.address, {request(7)});
  EXPECT_EQ(caller.next_number(), 7);
  EXPECT_EQ(echo.from_guests, 1);
  EXPECT_EQ(echo.from_others, 0);

  revoke_client(folder_ / "cluster", "alice");
  Caller second(Access::with_keys(folder_ / "alice"));
  ASSERT_TRUE(comes_true([&] {
    second.send(echo.address, {request(8)});
    const LinkState state = second.state(echo.address);
    if (state == LinkState::kUp) second.redial(echo.address);
    return state == LinkState::kKeyRefused;
  }));

  // The connection that it still has carries nothing more. Others are served in turn with it.
  const int before = echo.from_guests;
  caller.send(echo.address, std::vector(50, request(9)));
  Caller member(cluster_);
  for (uint64_t number = 0; number < 50; ++number) {
    member.send(echo.address, {request(number)});
    ASSERT_EQ(member.next_number(), number);
  }
  EXPECT_EQ(caller.state(echo.address), LinkState::kUp);
  EXPECT_EQ(echo.from_guests, before);
}

TEST_F(Keyed, NobodyElseIsHeard) {
  const Access unlisted = make_client("unlisted");
  revoke_client(folder_ / "cluster", "unlisted");
  const Echo echo(kAnyPort, cluster_);
  for (const auto& [access, state] :
       {std::pair(unlisted, LinkState::kKeyRefused), std::pair(make_cluster("other"), LinkState::kHandshakeFailed),
        std::pair(Access(), LinkState::kHandshakeFailed), std::pair(kInsecure, LinkState::kHandshakeFailed)}) {
    Caller caller(access);
    EXPECT_TRUE(reaches(caller, echo.address, state));
  }
  EXPECT_EQ(echo.from_guests + echo.from_others, 0);
}

TEST_F(Keyed, ACallerSaysNothingToAnImpostorAndFindsTheRealOneLater) {
  const ReservedPort port;
  Caller caller(cluster_);
  for (const Access& access : {kInsecure, make_cluster("other")}) {
    const Echo impostor(port.address, access);
    EXPECT_TRUE(reaches(caller, port.address, LinkState::kHandshakeFailed));
    EXPECT_EQ(impostor.from_guests + impostor.from_others, 0);
  }
  const Echo real(port.address, cluster_);
  EXPECT_EQ(caller.next_number(), 1);
}

TEST_F(Keyed, OnlyKeysOrInsecureListenBeyondLoopback) {
  for (const char* address : {"0.0.0.0:0", "*:0", "[::]:0", "192.0.2.1:7070"}) {
    EXPECT_THAT(bad_input_message([&] { Loop(Access()).listen(address); }), HasSubstr("--insecure")) << address;
    cluster_.check_listen(address);
    kInsecure.check_listen(address);
  }
  for (const char* address : {"127.0.0.2:0", "localhost:0", "lo:0"}) Loop(Access()).listen(address);
  EXPECT_THAT(bad_input_message([&] { Loop(make_client("alice")).listen(kAnyPort); }), HasSubstr("a client's key"));
}

TEST_F(Keyed, ACallerThatNeverReadsHoldsUpNobody) {
  for (const Access& access : {cluster_, Access(), kInsecure}) {
    const Echo echo(kAnyPort, access);
    zmq::context_t context;
    zmq::socket_t deaf(context, zmq::socket_type::dealer);
    deaf.set(zmq::sockopt::linger, 0);
    deaf.set(zmq::sockopt::rcvhwm, 1);
    deaf.set(zmq::sockopt::rcvbuf, 4096);
    if (access.keys) {
      deaf.set(zmq::sockopt::curve_serverkey, access.keys->server_public);
      deaf.set(zmq::sockopt::curve_publickey, access.keys->own_public);
      deaf.set(zmq::sockopt::curve_secretkey, access.keys->own_secret);
    }
    deaf.connect("tcp://" + echo.address);
    // The answers are more than all queues and buffers on their way can hold.
    const Message asked = request(1, {noise(32 << 10)});
    constexpr int kAsked = 3 * Socket::kQueuedMessages;
    for (int i = 0; i < kAsked; ++i) {
      deaf.send(zmq::buffer(asked.header.text()), zmq::send_flags::sndmore);
      deaf.send(zmq::buffer(asked.frames[0].text()));
    }
    ASSERT_TRUE(comes_true([&] { return echo.from_others == kAsked; }));
    Caller caller(access);
    caller.send(echo.address, {asked});
    expect_echo(caller.next(), asked);
  }
}

TEST_F(Keyed, AListenersLastWordsArrive) {
  for (const Access& access : {cluster_, Access(), kInsecure}) {
    Caller caller(access);
    {
      const Echo echo(kAnyPort, access);
      caller.send(echo.address, {request(5)});
      ASSERT_TRUE(comes_true([&] { return echo.from_others == 1; }));
    }
    EXPECT_EQ(caller.next_number(), 5);
  }
}

TEST_F(Keyed, AFolderIsReadThroughLinksAndNeverOverwritten) {
  namespace fs = std::filesystem;
  const Access alice = make_client("alice");
  fs::create_directory(folder_ / "secret");
  for (const auto& file : fs::directory_iterator(folder_ / "cluster")) {
    fs::create_symlink(file.path(), fs::path(folder_ / "secret") / file.path().filename());
  }
  write_file_atomically(folder_ / "secret/broken.client", "no key");
  EXPECT_EQ(read_keys(folder_ / "secret").own_secret, cluster_.keys->own_secret);
  const ClientList clients = read_clients(folder_ / "secret");
  EXPECT_EQ(clients.names, (std::map<std::string, std::string>{{alice.keys->own_public, "alice"}}));
  EXPECT_THAT(clients.faults.at(folder_ / "secret/broken.client"), HasSubstr("holds no key"));
  for (const char* secret : {"cluster/server.key", "alice/client.key"}) {
    EXPECT_EQ(fs::status(folder_ / secret).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }

  EXPECT_THAT(bad_input_message([&] { make_cluster("cluster"); }), HasSubstr("holds keys already"));
  EXPECT_THAT(bad_input_message([&] { make_client("alice"); }), HasSubstr("has a key already"));
  EXPECT_THAT(bad_input_message([&] { make_client("../bob"); }), HasSubstr("cannot name a client"));
  EXPECT_THAT(bad_input_message([&] { read_keys(folder_ / "none"); }), HasSubstr("there are no keys"));
  const auto refusal_of = [&](const std::string& content) {
    write_file_atomically(folder_ / "cluster/server.pub", content);
    return bad_input_message([&] { read_keys(folder_ / "cluster"); });
  };
  const std::string& key = alice.keys->own_public;
  EXPECT_THAT(refusal_of("cistern-key 1 " + key + "\r\n"), HasSubstr("does not belong"));
  EXPECT_THAT(refusal_of("cistern-key 2 " + key), HasSubstr("has format 2, and this Cistern reads up to 1"));
  for (const std::string& damaged :
       {key, "cistern-key 0 " + key, "cistern-key 1 " + key + " 1", "cistern-key 1 " + std::string(40, '\xff')}) {
    EXPECT_THAT(refusal_of(damaged), HasSubstr("holds no key"));
  }
}

// The fixture's keys guard nothing.
TEST(KeyFiles, OfVersion1AreRead) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  if (source == nullptr) GTEST_SKIP() << "CISTERN_SOURCE_DIR is not set";
  const std::string folder = std::string(source) + "/tests/common/net/fixtures/keys-version-1";
  const Keys cluster = read_keys(folder + "/cluster");
  const Keys alice = read_keys(folder + "/alice");
  EXPECT_TRUE(cluster.is_server() && !alice.is_server());
  EXPECT_EQ(alice.server_public, cluster.own_public);
  EXPECT_EQ(read_clients(cluster.folder).names.at(alice.own_public), "alice");
}

TEST(OwnUser, IsReachedByAnyNameOfLoopbackAndAfterARestart) {
  const ReservedPort port;
  // Only the usual spellings take the Unix socket; this one goes through the port.
  for (const Peer& address : {port.address, "127.1" + port.address.substr(port.address.find(':'))}) {
    Caller caller;
    for (uint64_t life = 0; life < 2; ++life) {
      ASSERT_TRUE(comes_true([&] { return caller.state(address) == LinkState::kConnecting; }));
      const Echo echo(port.address);
      const Message sent = request(life, {noise(3 << 20)});
      caller.send(address, {sent});
      expect_echo(caller.next(), sent);
    }
  }
}

TEST(Handshake, HandsOnNoCommandThatIsOversizedOrOutOfTurn) {
  std::string greeting = std::string(Handshake::opening()) + "\1CURVE";
  greeting.resize(64);
  const auto handed_on = [&](const std::string& command) {
    Handshake handshake;
    std::string output;
    for (const char byte : greeting + command) {
      if (handshake.refusal() != nullptr || !handshake.is_callers_turn()) break;
      EXPECT_LE(handshake.missing(), Handshake::kLongestCommand);
      output += handshake.take({&byte, 1}).to_listener;
    }
    return output;
  };
  using namespace std::string_literals;
  const std::string hello = "\4\310\5HELLO"s + std::string(194, 'x');
  EXPECT_EQ(handed_on(hello + hello), greeting + hello);
  EXPECT_EQ(handed_on(hello.substr(0, 201)), "");
  EXPECT_EQ(handed_on("\4\11\10INITIATE"), "");
  EXPECT_EQ(handed_on("\6\0\0\0\0\0\0\4\1\5HELLO"s + std::string(2000, 'x')), "");
  EXPECT_EQ(handed_on("\6" + std::string(2000, '\xff')), "");
}

}  // namespace
}  // namespace cistern::net
