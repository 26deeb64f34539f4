#pragma once

#include "ps/coordinator/catalog.h"
#include "ps/coordinator/lease_book.h"
#include "ps/coordinator/meter.h"
#include "ps/coordinator/pacing.h"
#include "ps/coordinator/roster.h"
#include "ps/coordinator/snapshots.h"

namespace cistern::net {
class Header;
}

namespace cistern::ps {

struct Verdict {
  enum class Kind { kSucceeded, kStopped, kFailed, kBadInput };
  Kind kind = Kind::kSucceeded;
  std::string reason;
};

/// The coordinator's protocol logic. A message only updates what is known of a member; `advance` then works out what
/// every member should be doing and tells those for whom that has changed.
/// coordinator.cc leads the job through its phases, and members.cc deals with the members one by one.
class Coordinator : public net::Machine {
 public:
  /// How long it waits for the first servers and workers, and for a trainer that is alive to finish a batch.
  static constexpr Duration kPatience = std::chrono::minutes(10);

  /// `recorder` must outlive it. Throws BadInput for a table that cannot be stored.
  Coordinator(net::Outbox& outbox, Charter charter, Recorder& recorder, Time now);

  /// Ends the job early, after a checkpoint.
  void stop(const std::string& reason);
  /// Fails the job at once, without waiting for its members to hear.
  void abort(const std::string& reason);

  /// Set once the job is over and its members have had time to hear so.
  std::optional<Verdict> verdict() const { return phase_ == Phase::kOver ? verdict_ : std::nullopt; }
  Status status(Time now);

  void receive(const net::Peer& peer, const net::Message& message, Time now) override;
  Time advance(Time now) override;

 private:
  enum class Phase { kGathering, kLoading, kRunning, kFinishing, kDisbanding, kOver };

  void lead(Time now);
  void gather(Time now);
  void load(Time now);
  void run(Time now);
  void finish(Time now);
  void disband(Time now);
  void end(Verdict verdict);
  void fail(const std::string& reason, Verdict::Kind kind = Verdict::Kind::kFailed);
  void read_progress(Time now);
  void pin_what_is_due(Time now);
  bool servers_stand_still();
  void record_training(bool last, Time now);
  /// Says, now and then, what the job waits for; "" when it no longer waits. Fails the job after `patience`.
  void wait_for(const std::string& what, Duration patience, Time now);
  std::string state() const;

  void hear(const net::Peer& peer, Heartbeat heartbeat, Time now);
  void hear_exit(const net::Header& header);
  void welcome(Seat& seat);
  void remove(Seat& seat, Seat::Presence how, const std::string& reason);
  void expire_members(Time now);
  void direct_servers();
  void direct_trainers(Time now);
  void direct_evaluators(Time now);
  void tell(Seat& seat, bool even_if_unchanged);
  std::string state_of(const Seat& seat) const;
  std::vector<const ServerReport*> server_reports();

  net::Outbox& outbox_;
  const Charter charter_;
  Recorder& recorder_;
  const Time started_;
  Roster roster_;
  Catalog catalog_;
  LeaseBook book_;
  Snapshots snapshots_;
  Meter meter_;
  Gate gate_;
  net::StallMeter stalls_;

  Phase phase_ = Phase::kGathering;
  std::optional<Verdict> verdict_;
  std::string stop_reason_;
  bool final_pinned_ = false;
  Time disband_by_ = Time::max();
  std::string awaited_;
  Time waiting_since_;
  Time next_complaint_;

  std::vector<uint64_t> servers_;  ///< The tokens of the view's servers.
  std::vector<uint64_t> owed_;     ///< The tokens of those whose heartbeat has not been answered.
  Ledger progress_;
  uint64_t step_ = 0;
  Time stepped_;  ///< When the step last moved.
  uint64_t rows_ = 0;
  IntervalSet announced_closed_;
  uint64_t ramp_step_ = kNever;
  Cadence evaluations_;
  Cadence checkpoints_;
  Time last_checkpoint_;
};

}  // namespace cistern::ps
