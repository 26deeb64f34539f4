#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "ps/store/disk/background.h"
#include "ps/store/disk/database.h"
#include "ps/store/memory/memory.h"

namespace cistern::ps {

/// Moves the disk from one pin to the next, in order: all rows that changed between the two become one sorted file.
/// So the disk always holds the whole store as it was at one moment, and never a value newer than an unwritten pin.
class WriteBack {
 public:
  /// A pin that the disk has reached.
  struct Written {
    View view;
    std::shared_ptr<const Capture> capture;
    std::string error;  ///< Why there is no capture.
  };

  WriteBack(Memory& memory, Database& database, Mailbox& mailbox)
      : memory_(memory), database_(database), writer_(mailbox, 1) {}
  ~WriteBack() { database_.stop_waiting(); }

  /// Has the disk move on to `pin`, unless it is there.
  void request(const Pin& pin);
  /// Has it move on by one pin, which this makes if none is waiting. Only while not `busy`.
  void request_next();
  /// Removes a pin, at once or when it has been written.
  void release(Pin& pin);
  /// Hands the writer more rows, if it has room.
  void advance();
  /// For rows that were put on the disk directly, before any update.
  void start_from(View view) {
    latest_ = std::move(view);
    begun_ = memory_.epoch;
  }
  /// The disk has no row that was made after this epoch.
  Epoch begun() const { return begun_; }

  /// While it is, the mailbox will get a letter.
  bool busy() const { return wanted_ > memory_.disk_epoch; }
  /// Why the last attempt failed, which cancelled all requests; or "".
  const std::string& failure() const { return failure_; }
  /// Null if the disk has not reached that pin.
  const Written* written(const Pin& pin) const;
  /// Where the rows are that memory lacks: now, or at a pin.
  const View& view(const Pin* pin) const;
  uint64_t rows_written() const { return rows_written_; }

 private:
  /// Those whose old rows are to leave the disk with the current pin.
  std::vector<ShardId> outdated_shards() const;
  void send(const std::shared_ptr<RecordBatch>& batch, bool last);
  void finish(Written written);
  void discard(Written written);
  void allow_expiry(const Pin& oldest);

  Memory& memory_;
  Database& database_;
  Epoch wanted_ = 0;
  Epoch begun_ = 0;
  Pin* current_ = nullptr;
  bool gathered_all_ = false;
  size_t batches_in_flight_ = 0;
  std::string failure_;
  View latest_;
  std::map<Epoch, Written> written_;
  uint64_t rows_written_ = 0;
  std::string writer_error_;  // The writer's own: the first error in the current file.
  std::atomic<bool> writer_failed_ = false;
  TaskQueue writer_;
};

}  // namespace cistern::ps
