#pragma once

#include <cstdint>
#include <string>

#include "ps/store/loader.h"
#include "ps/store/write_back.h"

namespace cistern::ps {

/// How the memory budget is divided. The rest is for buffers and compaction.
struct Shares {
  /// Where requests are so large that their buffers need more, the rows give up to half of their share.
  Shares(uint64_t budget, size_t workers, uint64_t buffers = 0);

  uint64_t rows;    ///< With their index.
  uint64_t copies;  ///< What pins may always have. They also get what the rows leave.
  uint64_t cache;   ///< RocksDB's indexes, filters and blocks.
};

/// Keeps memory within the budget, as a write-back cache over the database.
class Tier {
 public:
  Tier(Memory& memory, const StoreOptions& options);

  /// Takes in what the background has finished, and starts what the budget calls for.
  void advance();

  /// Some rows are, or are about to be, on disk only.
  void begin_spilling();
  Ticket fetch(const KeyList& keys, Pin* pin);
  /// Returns once memory can answer for `keys`, which holds until the next call. Throws Error.
  void load(const KeyList& keys, Pin* pin);
  /// Returns once memory is within the budget, or nothing more can be done about that. Throws Error.
  void make_room();
  /// Why `make_room` would wait, or "".
  std::string pressure();
  /// Rows that are being read or written cannot be evicted, so a request waits while those are too many.
  bool has_room(const KeyList& keys) const;
  /// Whether loading `keys` early would pay: the disk keeps up, and they would leave half of memory to the hot rows.
  bool has_room_ahead(const KeyList& keys) const;

  void add_stats(StoreStats& stats) const;

  Shares shares;
  // Destroyed from the bottom up: threads stop first, and views go before their database.
  Database database;
  Mailbox mailbox;
  WriteBack write_back;
  Loader loader;

 private:
  uint64_t row_bytes_of(const KeyList& keys) const;
  void allow_for_buffers(const KeyList& keys, bool at_pin);
  void warn_if_cramped(const KeyList& keys);
  void trim_rows();
  void evict_by_force(uint64_t target, uint64_t limit);
  void trim_copies();
  void release_surplus();
  uint64_t copy_limit() const;
  bool rows_over() const { return memory_.row_bytes() > shares.rows; }
  bool copies_over() const { return memory_.copy_bytes() > copy_limit(); }
  void write_rows();

  Memory& memory_;
  const uint64_t budget_;
  uint64_t largest_request_ = 0;
  uint64_t largest_at_pin_ = 0;
  bool spilled_ = false;
  uint64_t warned_of_ = 0;  ///< The bytes of rows that the last warning was about.
  bool share_shrank_ = false;
  uint64_t inserted_at_write_ = 0;
  uint64_t rows_evicted_ = 0;
  uint64_t pins_spilled_ = 0;
};

}  // namespace cistern::ps
