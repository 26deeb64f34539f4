#pragma once

#include "tests/simulation/stage.h"

namespace cistern::sim {

struct Fault {
  enum class Kind { kCrash, kPause, kPartition, kStorm, kScale, kDrain };

  Kind kind = Kind::kCrash;
  Cue cue = Cue::kStep;
  uint64_t cues_to_skip = 0;
};

/// A job, its cluster, and what is to go wrong.
struct Scenario {
  uint64_t seed = 0;
  ps::Charter charter;
  uint32_t trainers = 1;
  uint32_t evaluators = 1;
  uint32_t hosts = 1;
  Duration compute_time = 20ms;
  double disk_hitches = 0;
  Weather weather;
  std::vector<Fault> faults;
  Bug bug = Bug::kNone;
  bool timed = false;
  bool verbose = false;
};

/// A job of `splits` splits with `batches` batches each, on one server with one shard, and no fault.
Scenario plain_scenario(size_t splits, uint64_t batches);
/// A tiny job with a few faults, all drawn from the seed.
Scenario draw_scenario(uint64_t seed);

struct Report {
  std::string violation;  ///< "" if every promise was kept.
  Counts counts;
  Load load;
  Duration length{};  ///< In simulated time.
};

/// Plays it to the job's end. The same scenario always gives the same report, apart from `load.cpu_seconds`.
Report simulate(const Scenario& scenario);

/// The names under which a report counts each kind of fault, and each cue that a fault was aimed at.
inline constexpr std::array kFaultNames{"crash", "pause", "partition", "storm", "scale", "drain"};
inline constexpr std::array kCueNames{"at a step",     "in a copy",     "in a handover", "at a pin",
                                      "in a failover", "in a rollback", "in a takeover", "in a pause"};

}  // namespace cistern::sim
