#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "common/net/exchange.h"
#include "ps/client/route.h"
#include "ps/store/tuning.h"

/// Pulls and pushes as calls for an Exchange: one message to each server, whatever the number of tables and shards.
namespace cistern::ps {

/// Which weights a pull reads. The default is the latest.
struct Moment {
  enum class Kind { kLatest, kSnapshot, kRound };
  Kind kind = Kind::kLatest;
  uint64_t number = 0;
  uint64_t lease = 0;  ///< For a round: the lease that the pull ends with.
};

struct Pull {
  std::shared_ptr<const Route> route;
  Moment moment;
  bool narrow = false;            ///< The values travel as bf16.
  std::optional<SplitId> survey;  ///< Asks for this split's position, and for the number of rows of each table.
};

/// For each server, the batches that it had applied when it answered.
using Clocks = std::vector<uint64_t>;

struct Push {
  struct Part {
    std::shared_ptr<const Route> route;
    Buffer gradients;
    bool read_back = false;  ///< The acknowledgement carries these rows' new weights. For at most one part.
    bool read_only = false;  ///< It has no gradients.
  };

  SplitId split = 0;
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t lease = 0;
  uint64_t samples = 0;
  bool skip = false;  ///< Counts the batches and changes no row.
  bool ends_lease = false;
  bool narrow = false;  ///< The gradients, and what is read back, travel as bf16.
  std::optional<double> rate;
  Clocks basis;  ///< Of the dense weights that the gradients were computed at. Empty: not stale.
  std::optional<RoundSlot> round;
  std::vector<Part> parts;  ///< No table may have gradients in two.
  std::vector<Tuning> tunings;
  uint64_t turn = 0;  ///< Unless 0, this is no step: its parts are start values, set in that turn.
  /// Rows to read once the push is applied. Not in a round, and only of tables that cannot be dropped.
  std::shared_ptr<const Route> then_pull;
};

net::Call make_pull(uint64_t number, const Pull& pull);
/// The same requests as hints, which get no reply.
net::Call make_announcement(const Route& route);
net::Call make_push(uint64_t number, const View& view, const Push& push, BufferPool& pool);
/// Lets the servers apply the rounds below `rounds`. Only for one whose pushes every server has acknowledged.
net::Call make_commit(uint64_t number, const View& view, uint64_t rounds);

/// How a request ended.
struct Delivery {
  net::Outcome outcome;
  uint64_t incarnation = 0;
  std::shared_ptr<const Route> route;  ///< That of the values; null if none were asked for.
  bool narrow = false;
  std::string dropped;  ///< The name of a table that was to be read and has been dropped, if any.
  std::shared_ptr<const Route> then_pull;
};

struct Answer {
  bool expired = false;  ///< Its lease, round or snapshot is over; nothing else is set.
  bool repeat = false;   ///< Every server had this push already.
  Buffer values;
  Buffer pulled;  ///< The rows of a push's `then_pull`.
  uint64_t incarnation = 0;
  Clocks clocks;
  uint64_t staleness = 0;  ///< The most that any server measured.
  uint64_t unseen_keys = 0;
  bool uses_disk = false;      ///< Some server has rows on disk.
  std::string delay;           ///< Why a server made the push wait, if one did.
  std::vector<uint64_t> rows;  ///< Of a survey, for each segment.
  uint64_t position = kNever;  ///< Of a survey: the lowest on any shard.
  std::string dropped;  ///< As in the Delivery. Nothing has been read then, but a push has been applied to the rest.
};

/// Throws BadInput if a server refused the call, and
/// Error if one did not answer.
Answer read_answer(const Delivery& delivery, BufferPool& pool);

}  // namespace cistern::ps
