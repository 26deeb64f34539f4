#pragma once

#include <deque>
#include <memory>

#include "ps/coordinator/charter.h"
#include "tests/simulation/audit.h"
#include "tests/simulation/network.h"

namespace cistern::sim {

inline const net::Peer kCoordinatorAddress = "coordinator:1";

/// A fault that is put in at a seam, to show that the audit catches it.
enum class Bug {
  kNone,
  kLedgerForgets,      ///< A store's ledger loses its last entry.
  kSnapshotLeaks,      ///< A store answers for a snapshot with its current rows.
  kOldIncarnation,     ///< The network stamps a push from before the job went back as current.
  kOldFeed,            ///< The network tells a leader that was given up that its backup took its change.
  kForgedAcknowledge,  ///< The network answers for a backup, which never gets the change.
};

/// What a fault can be aimed at.
enum class Cue { kStep, kCopy, kHandover, kPin, kFailover, kRollback, kTakeover, kPause };

/// What a coordinator costs.
struct Load {
  uint64_t messages = 0;  ///< In and out.
  uint64_t bytes = 0;
  double cpu_seconds = 0;  ///< Only if the stage is `timed`.
};

/// What the processes of one run share: the network, the run folder and the audit.
struct Stage {
  Network network;
  ps::Charter charter;
  Bug bug = Bug::kNone;
  Duration compute_time{};  ///< Of a batch, on average.
  double disk_hitches = 0;  ///< The chance that a store answers "not yet".
  bool timed = false;

  std::function<void(Cue, Process&)> cue;
  std::function<void(Process&)> exit;  ///< A member calls it to end its process.

  Audit audit;
  Counts counts;
  Load load;
  std::deque<ShardState> exported;          ///< A piece of a shard travels as its place here.
  std::map<std::string, Shards> parts;      ///< By folder.
  std::map<std::string, Checkpoint> saved;  ///< By folder, which sort by step.
  uint64_t checkpoints_begun = 0;
  std::optional<ps::Status> ending;

  bool is_sync() const { return charter.train.mode == Mode::kSync; }
};

/// A server's StoreOptions::wake, through which its store finds the stage.
struct Drive {
  Stage* stage = nullptr;
  Process* process = nullptr;
  Contents* contents = nullptr;

  void operator()() const {}
};

class MemberProcess : public Process {
 public:
  using Process::Process;

  /// What SIGTERM does.
  virtual void drain() = 0;
};

/// Takes over from the audit's memo, if there is one.
std::unique_ptr<Process> make_coordinator(Stage& stage, const std::string& name, uint32_t host);
/// A real server, or a model of a trainer or an evaluator.
std::unique_ptr<MemberProcess> make_member(Stage& stage, const ps::Identity& identity, uint32_t host);

}  // namespace cistern::sim
