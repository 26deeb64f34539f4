#pragma once

#include <map>
#include <utility>
#include <vector>

#include "ps/store/tier.h"

namespace cistern::ps {

/// Clears dropped tables away, from memory and from the disk, until their numbers can be used again.
///
/// A table's rows lie all over the disk's files, so only rewriting all of those frees them. That is done in the
/// background, and put off while it would cost far more than it frees. The same rewrite clears old versions away.
class Clearance {
 public:
  /// Both must outlive it.
  Clearance(Memory& memory, Tier& tier) : memory_(memory), tier_(tier), purger_(tier.mailbox, 1) {}
  ~Clearance() { tier_.database.stop_waiting(); }

  void drop(TableId table);
  /// Does a bounded amount of work, and has the mailbox come back for the rest.
  void advance();

  /// The dropped tables of which something may be left, ascending.
  std::vector<TableId> tables() const;
  bool has(TableId table) const { return remains_.contains(table); }

 private:
  struct Remains {
    enum class Disk { kClean, kLittered, kPurging };

    Disk disk = Disk::kClean;
    uint64_t bytes = 0;  ///< At most so much of it is on disk.
    Epoch epoch = 0;     ///< Pins from before this one may hold its rows on disk.
    Ticket loads = 0;    ///< Those up to this one may bring its rows.
  };

  bool is_free_of_pins(const Remains& remains) const;
  void purge_if_worthwhile();
  void merge_if_top_heavy();
  void end_purge(const std::string& error);

  Memory& memory_;
  Tier& tier_;
  std::map<TableId, Remains> remains_;
  bool purging_ = false;
  std::pair<size_t, Epoch>
      judged_;              ///< The littered tables and the disk's epoch when a purge was last put off or tried.
  bool releasing_ = false;  ///< Memory that a table held is yet to go back to the system.
  Epoch merged_at_ = 0;     ///< The disk's epoch when old versions were last cleared away.
  TaskQueue purger_;
};

}  // namespace cistern::ps
