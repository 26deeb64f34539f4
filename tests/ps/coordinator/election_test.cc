#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "common/base/files.h"
#include "common/base/units.h"
#include "ps/client/control.h"
#include "ps/client/follower.h"
#include "ps/coordinator/election/fence.h"
#include "ps/coordinator/election/state_parts.h"
#include "ps/coordinator/election/tenure.h"
#include "ps/store/checkpoint.h"
#include "tests/support/support.h"

namespace cistern::ps {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr size_t kRequestLimit = 3 * kMiB / 2;
constexpr Duration kTtl = 10s;

/// etcd in memory. A faulty write is applied with its answer lost, or is kept to be applied late.
class FakeEtcd : public etcd::Store {
 public:
  etcd::Entries commit(const etcd::Transaction& transaction) override {
    if (is_down) throw etcd::Unavailable("down");
    if (transaction.puts.empty() || draw() % 100 >= fault_percent) return apply(transaction);
    ++faults;
    draw() % 2 == 0 ? late.push_back(transaction) : static_cast<void>(apply(transaction));
    throw etcd::Unavailable("timed out");
  }
  etcd::Lease grant(Duration ttl) override { return {++leases, ttl}; }
  void renew(uint64_t) override {}

  etcd::Entries apply(const etcd::Transaction& transaction) {
    const auto entry = [this](const std::string& key) { return keys.contains(key) ? keys.at(key) : etcd::Entry(); };
    bool holds = true;
    for (const auto& [key, wanted] : transaction.if_created) holds = holds && entry(key).created == wanted;
    for (const auto& [key, wanted] : transaction.if_modified) holds = holds && entry(key).modified == wanted;
    if (holds) {
      ++revision;
      for (const auto& [key, end] : transaction.removals)
        keys.erase(keys.lower_bound(key), end.empty() ? keys.upper_bound(key) : keys.lower_bound(end));
      size_t bytes = 0;
      for (const auto& [key, value, lease] : transaction.puts) {
        keys[key] = {value, entry(key) ? entry(key).created : revision, revision, lease};
        bytes += value.size();
      }
      EXPECT_LT(bytes, kRequestLimit);
    }
    etcd::Entries seen;
    for (const std::string& key : transaction.reads) seen[key] = entry(key);
    return seen;
  }

  void end_leases() {
    std::erase_if(keys, [](const auto& entry) { return entry.second.lease != 0; });
  }

  etcd::Entries keys;
  uint64_t revision = 1;
  uint64_t leases = 0;
  bool is_down = false;
  unsigned fault_percent = 0;
  int faults = 0;
  std::vector<etcd::Transaction> late;
  std::mt19937_64 draw{1};
};

class ElectionTest : public ::testing::Test {
 protected:
  Candidacy stand(const std::string& folder = "/run", bool resumes = false) {
    const Candidate self{{folder, "id", "job"}, "host:1", "host", 1, ++tokens_};
    return Candidacy(etcd_, {"p", self, kTtl, resumes, false, [](const std::string&) {}, [](uint64_t) {}}, now_);
  }

  void run(Candidacy& candidacy, Duration longest) {
    for (const Time end = now_ + longest; now_ < end && !candidacy.mandate() && !candidacy.result();)
      now_ = candidacy.advance(now_);
  }

  Mandate elect() {
    Candidacy candidacy = stand();
    run(candidacy, 1min);
    return candidacy.mandate().value();
  }

  bool keep(Tenure& tenure, const std::string& state) {
    const Tenure::Wishes wishes{std::make_shared<const std::string>(state)};
    for (int turn = 0; turn < 200 && tenure.standing().kept != wishes.state; ++turn) tenure.advance(wishes, now_ += 1s);
    return tenure.standing().kept == wishes.state;
  }

  std::string noise(size_t bytes) {
    std::string text(bytes, '\0');
    for (char& c : text) c = static_cast<char>(etcd_.draw());
    return text;
  }

  FakeEtcd etcd_;
  Time now_ = Time() + 1h;
  uint64_t tokens_ = 0;
};

TEST_F(ElectionTest, AReplacedLeaderWritesNothingEvenWhenThePlaceIsFreeAgain) {
  Tenure old(etcd_, elect());
  ASSERT_TRUE(keep(old, "first"));
  Candidacy standby = stand();
  run(standby, 1min);
  ASSERT_FALSE(standby.mandate());
  etcd_.end_leases();
  run(standby, 1s);
  EXPECT_GT(standby.mandate().value().epoch, old.standing().epoch);
  EXPECT_EQ(standby.mandate().value().state, "first");

  etcd_.end_leases();
  old.resign(JobResult{.exit_status = 1});
  EXPECT_FALSE(keep(old, "stale"));
  EXPECT_THAT(old.standing().loss, HasSubstr("was elected in this one's place"));
  EXPECT_FALSE(etcd_.keys.contains("p/result"));
  EXPECT_EQ(elect().state, "first");
}

TEST_F(ElectionTest, AfterAnOutageTheLeaderTakesItsLeaseAgainBeforeAStandbyDoes) {
  const Mandate mandate = elect();
  Tenure leader(etcd_, mandate);
  ASSERT_TRUE(keep(leader, "first"));
  Candidacy standby = stand();
  run(standby, 1s);
  etcd_.is_down = true;
  EXPECT_FALSE(keep(leader, "second"));
  run(standby, 1min);
  etcd_.end_leases();
  etcd_.is_down = false;
  run(standby, 2s);
  EXPECT_TRUE(keep(leader, "second"));
  EXPECT_GT(leader.standing().epoch, mandate.epoch);
  EXPECT_EQ(leader.standing().epoch, etcd_.keys.at("p/leader").created);
  run(standby, 1min);
  EXPECT_FALSE(standby.mandate());
}

TEST_F(ElectionTest, TheLastStateThatWasKeptSurvivesLostAnswersAndLateWrites) {
  etcd_.fault_percent = 30;
  std::string last;
  for (int round = 0; round < 12; ++round) {
    const Mandate mandate = elect();
    ASSERT_TRUE(mandate.state.value_or("") == last) << round;
    Tenure tenure(etcd_, mandate);
    for (int write = 0; write < 4; ++write) {
      if (etcd_.draw() % 4 == 0) etcd_.end_leases();
      ASSERT_TRUE(keep(tenure, last = noise(write == round % 4 ? 2 * kMiB : 100)));
    }
    for (const etcd::Transaction& transaction : std::exchange(etcd_.late, {})) etcd_.apply(transaction);
    etcd_.end_leases();
  }
  EXPECT_GT(etcd_.faults, 20);
  EXPECT_LT(etcd_.keys.size(), 12U) << "old parts are removed";
}

TEST_F(ElectionTest, OnlyAJobThatDidNotSucceedRunsAgainAndOnlyIfAsked) {
  const JobMark job{"/run", "id", "job"};
  Tenure(etcd_, elect()).resign(JobResult{job, 1, "the disk is full"});
  Candidacy unasked = stand();
  run(unasked, 1s);
  EXPECT_EQ(unasked.result().value().reason, "the disk is full");

  Candidacy asked = stand("/run", true);
  run(asked, 1s);
  Tenure(etcd_, asked.mandate().value()).resign(JobResult{job, 0});
  Candidacy late = stand("/run", true);
  run(late, 1s);
  EXPECT_EQ(late.result().value().exit_status, 0);
}

TEST_F(ElectionTest, AnotherFolderAndAnEtcdThatLostItsDataAreNamed) {
  Tenure leader(etcd_, elect());
  ASSERT_TRUE(keep(leader, "first"));
  etcd_.end_leases();
  Candidacy stranger = stand("/other");
  EXPECT_THAT(testing::bad_input_message([&] { run(stranger, 1s); }), HasSubstr("unfinished job"));
  etcd_.keys.clear();
  EXPECT_FALSE(keep(leader, "second"));
  EXPECT_THAT(leader.standing().loss, HasSubstr("has lost this job's keys"));
  EXPECT_TRUE(etcd_.keys.empty());
}

TEST_F(ElectionTest, NobodyGoesOnFromAnEtcdThatReturnedToABackup) {
  Tenure leader(etcd_, elect());
  ASSERT_TRUE(keep(leader, "first"));
  const FakeEtcd backup = etcd_;
  ASSERT_TRUE(keep(leader, "second"));
  Candidacy standby = stand();
  run(standby, 1s);

  etcd_ = backup;
  leader.advance({leader.standing().kept}, now_ += kTtl);
  EXPECT_THAT(leader.standing().loss, HasSubstr("returned to a backup"));
  etcd_.end_leases();
  EXPECT_THAT(testing::error_message([&] { run(standby, 1min); }), HasSubstr("returned to a backup"));
}

TEST(FenceTest, AReplacedLeaderCanChangeNothingWhateverItHadBegun) {
  const TemporaryFolder run;
  Fence old(run.path());
  old.enter("1");
  old.shut_out_others();
  const std::string way = old.path();
  begin_checkpoint(way + "/checkpoints/step-1");
  std::ofstream metrics(way + "/metrics.jsonl");
  metrics << "early\n" << std::flush;
  std::ofstream summary(way + "/summary.json.partial");

  Fence next(run.path());
  EXPECT_EQ(next.folder_id(), old.folder_id());
  next.enter("2");
  ASSERT_TRUE(old.is_open());
  next.shut_out_others();
  write_file_atomically(next.path() + "/summary.json", "new");

  EXPECT_FALSE(old.is_open());
  metrics << "late\n" << std::flush;
  summary << "old" << std::flush;
  EXPECT_THROW(write_file_atomically(way + "/summary.json", "old"), Error);
  EXPECT_THROW(begin_checkpoint(way + "/checkpoints/step-2"), Error);
  remove_checkpoint(way + "/checkpoints/step-1");
  EXPECT_EQ(read_file(run / "metrics.jsonl", kKiB), "early\n");
  EXPECT_EQ(read_file(run / "summary.json", kKiB), "new");
  EXPECT_THAT(list_checkpoints(run / "checkpoints", true), ::testing::ElementsAre(run / "checkpoints/step-1"));
  EXPECT_TRUE(next.is_open());
}

class Wire : public net::Outbox {
 public:
  void send(const net::Peer& peer, const net::Message&) override { last = peer; }
  net::Peer last;
};

TEST(FollowerTest, AMemberHearsOnlyTheLatestEpoch) {
  Wire wire;
  Follower follower(wire, "leader");
  const auto hears = [&](const net::Peer& peer, uint64_t epoch) {
    return follower.admit(peer, to_message(Directive{.token = 7, .leader_epoch = epoch}), Time()) == "leader";
  };
  follower.learn({.epoch = 3, .result = JobResult()});
  EXPECT_FALSE(follower.take_farewell()) << "that was an earlier run";
  follower.learn({"a:1", 5});
  EXPECT_TRUE(hears("a:1", 5));

  follower.learn({"b:1", 8});
  follower.learn({"a:1", 5});
  follower.learn({.trouble = "etcd is away"});
  EXPECT_FALSE(hears("a:1", 5));
  follower.send("leader", {});
  EXPECT_EQ(wire.last, "b:1");
  EXPECT_TRUE(hears("b:1", 9)) << "it has taken its lease again";
  EXPECT_FALSE(hears("b:1", 8));

  follower.learn({.epoch = 10, .result = JobResult{.exit_status = 1}});
  const Directive farewell = read_directive(follower.take_farewell().value());
  EXPECT_EQ(farewell.token, 7U);
  EXPECT_EQ(farewell.ending, Ending::kFailed);
}

// Set CISTERN_NEW_FIXTURE to a new folder to keep values of today's format there.
TEST(Bulletin, ReadsVersion1) {
  const char* source = std::getenv("CISTERN_SOURCE_DIR");
  if (source == nullptr) GTEST_SKIP() << "CISTERN_SOURCE_DIR is not set";
  const std::string fixtures = std::string(source) + "/tests/ps/coordinator/fixtures/";
  const std::string memo = read_file(fixtures + "memo-version-2", kMiB);
  const JobMark job{"/runs/a", "1f", "2e"};
  if (const char* path = std::getenv("CISTERN_NEW_FIXTURE")) {
    const std::filesystem::path folder = path;
    std::filesystem::create_directory(folder);
    write_file_atomically(folder / "leader", to_text(Candidate{job, "head:7070", "head", 12, UINT64_MAX}));
    write_file_atomically(folder / "state", to_text(StateHead{job, "3d", 1}));
    write_file_atomically(folder / "result", to_text(JobResult{job, 2, "bad data"}));
    write_file_atomically(folder / "part", pack_state(memo));
  }
  const auto kept = [&](const char* key) { return read_file(fixtures + "etcd-version-1/" + key, kMiB); };
  const Candidate leader = read_candidate("leader", kept("leader"));
  EXPECT_EQ(std::tuple(leader.address, leader.host, leader.pid, leader.token),
            std::tuple("head:7070", "head", 12, UINT64_MAX));
  const StateHead head = read_state_head("state", kept("state"));
  EXPECT_EQ(std::tuple(head.name, head.parts), std::tuple("3d", 1));
  const JobResult result = read_job_result("result", kept("result"));
  EXPECT_EQ(std::tuple(result.exit_status, result.reason), std::tuple(2, "bad data"));
  EXPECT_TRUE(leader.job == job && head.job == job && result.job == job);
  EXPECT_EQ(unpack_state(kept("part"), ""), memo);
}

}  // namespace
}  // namespace cistern::ps
