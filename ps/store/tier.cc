#include "ps/store/tier.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/log.h"

namespace cistern::ps {
namespace {

constexpr uint64_t kStepsUnderWay = 5;  // Between a trainer's announcement and its push.

// With direct I/O a thread waits for each block, and a solid-state disk serves many at once.
size_t reader_threads(const StoreOptions& options) {
  return options.direct_io ? 16 : std::max<size_t>(options.workers, 2);
}

void drop_copies(Pin& pin) {
  for (auto& copies : pin.copies) copies.reset();
}

}  // namespace

Shares::Shares(uint64_t budget, size_t workers, uint64_t buffers)
    : rows(std::min(budget / 16 * 9, RowSet::kMaxBytes / 4 * 3 * workers)),
      copies(budget / 8),
      cache(std::max(budget / 32 * 7, kMiB)) {
  constexpr uint64_t kBuffersInOverhead = 16 * kMiB;
  const uint64_t spare = budget - std::min(budget, rows + copies + cache) + kBuffersInOverhead;
  if (buffers > spare) rows -= std::min(buffers - spare, rows / 2);
}

Tier::Tier(Memory& memory, const StoreOptions& options)
    : shares(options.memory_budget, memory.partition_count()),
      database(options, shares.cache),
      mailbox(options.wake),
      write_back(memory, database, mailbox),
      loader(memory, database, mailbox, reader_threads(options)),
      memory_(memory),
      budget_(options.memory_budget) {}

void Tier::advance() {
  trim_copies();  // First, so that what has just been loaded for a pin is still there for its reader.
  mailbox.deliver();
  write_back.advance();
  if (memory_.sweep()) mailbox.post([] {});  // Comes back for the rest.
  trim_rows();
  release_surplus();
}

// What the rows have given up to buffers must leave the arena, or it would be held twice.
void Tier::release_surplus() {
  if (!share_shrank_ || rows_over()) return;
  const uint64_t resident = memory_.arena.resident_bytes() + memory_.index_arena.resident_bytes();
  share_shrank_ = resident > shares.rows + shares.copies && memory_.arena.release_idle();
}

void Tier::write_rows() {
  // A disk that has failed is tried again only when someone waits for it.
  if (write_back.busy() || !memory_.dirty() || !write_back.failure().empty()) return;
  inserted_at_write_ = memory_.inserted_bytes();
  if (spilled_) ::malloc_trim(0);
  write_back.request_next();
}

void Tier::trim_rows() {
  const uint64_t soft_limit = shares.rows - shares.rows / 16;
  while (memory_.row_bytes() > soft_limit && memory_.sweep()) {
  }
  // Writing starts before memory is full, but only while it fills: tables that fit are never written twice.
  if (memory_.row_bytes() > shares.rows / 4 * 3 && memory_.inserted_bytes() - inserted_at_write_ > shares.rows / 4)
    write_rows();

  if (memory_.row_bytes() <= soft_limit) return;
  const uint64_t target = soft_limit - std::min(shares.rows / 64, 256 * kKiB);
  rows_evicted_ += memory_.evict(target, Evictor::Urgency::kColdRows);
  if (!rows_over()) return;
  write_rows();
  if (write_back.busy()) return;
  evict_by_force(target, shares.rows);
}

// One pass takes only the coldest few. The hot rows go last, when nothing else brings memory within `limit`.
void Tier::evict_by_force(uint64_t target, uint64_t limit) {
  while (memory_.row_bytes() > limit) {
    const uint64_t evicted = memory_.evict(target, Evictor::Urgency::kHeldRows);
    rows_evicted_ += evicted;
    if (evicted == 0) break;
  }
  if (memory_.row_bytes() > limit) rows_evicted_ += memory_.evict(target, Evictor::Urgency::kAnyRows);
}

uint64_t Tier::copy_limit() const { return shares.copies + shares.rows - std::min(shares.rows, memory_.row_bytes()); }

void Tier::trim_copies() {
  if (memory_.pins.empty() || memory_.copy_bytes() <= copy_limit() / 2) return;
  for (Pin& pin : memory_.pins) {
    if (pin.bytes() == 0) continue;
    if (write_back.written(pin) == nullptr) {
      if (write_back.failure().empty()) write_back.request(pin);
    } else if (pin.keeps == Pin::Keeps::kAll || copies_over()) {
      pins_spilled_ += pin.keeps == Pin::Keeps::kAll;
      pin.keeps = Pin::Keeps::kNothing;
      drop_copies(pin);
    }
  }
}

uint64_t Tier::row_bytes_of(const KeyList& keys) const {
  uint64_t bytes = 0;
  for (const auto [table, count] : keys.segments) bytes += count * RowSet::cost_of(memory_.tables[table].row_floats);
  return bytes;
}

void Tier::warn_if_cramped(const KeyList& keys) {
  constexpr uint64_t kStepsHeld = 3;  // Pulled, and not yet both pushed and written.
  const uint64_t bytes = row_bytes_of(keys);
  if (bytes <= 2 * warned_of_ || memory_.complete || kStepsHeld * bytes <= shares.rows) return;
  warned_of_ = bytes;
  log::warning(
      "one request's rows take {}, too much for a cluster.server_memory of {}: rows will be read again and again, and "
      "the budget may be passed; raise it to {}, add servers, or lower train.batch_size",
      format_bytes(bytes), format_bytes(budget_), format_bytes(12 * bytes));
}

void Tier::allow_for_buffers(const KeyList& keys, bool at_pin) {
  uint64_t bytes = keys.keys.size_bytes();
  for (const auto [table, count] : keys.segments) bytes += sizeof(float) * count * memory_.tables[table].spec.dim;
  uint64_t& largest = at_pin ? largest_at_pin_ : largest_request_;
  largest = std::max(largest, bytes);
  if (memory_.pins.empty()) largest_at_pin_ = 0;
  // Two pushes and a reply are under way at once, and their rows may pass the share while they are served. An
  // evaluation adds two replies, and the rows read for them may pass the share of the copies.
  const Shares next(budget_, memory_.partition_count(), 5 * largest_request_ + 5 * largest_at_pin_);
  share_shrank_ = share_shrank_ || next.rows < shares.rows;
  shares = next;
}

// A process may keep freed memory for speed, in each thread's heap. Once rows are on disk, the budget matters more.
void Tier::begin_spilling() {
  if (std::exchange(spilled_, true)) return;
  ::mallopt(M_MMAP_THRESHOLD, kMiB);
  ::mallopt(M_TRIM_THRESHOLD, kMiB);
  ::malloc_trim(0);
}

Ticket Tier::fetch(const KeyList& keys, Pin* pin) {
  if (!memory_.complete) begin_spilling();
  allow_for_buffers(keys, pin != nullptr);
  warn_if_cramped(keys);
  if (pin != nullptr) trim_copies();
  // Dropped any later, the pin's cache would take this request's rows with it, and `load` would read them again while
  // all else waits. An eighth is left for their index.
  const bool crowded = memory_.copy_bytes() + row_bytes_of(keys) > copy_limit() / 8 * 7;
  if (pin != nullptr && pin->keeps == Pin::Keeps::kNothing && crowded) drop_copies(*pin);
  // Pulls alone are not held back, so they must not outgrow the budget while the disk is being written.
  evict_by_force(shares.rows, shares.rows + shares.rows / 4);
  return loader.fetch(keys, pin, write_back.view(pin));
}

void Tier::load(const KeyList& keys, Pin* pin) {
  loader.take_error();
  const Ticket ticket = loader.fetch(keys, pin, write_back.view(pin));
  while (!loader.ready(ticket)) {
    mailbox.wait();
    mailbox.deliver();
    write_back.advance();
  }
  if (const std::string error = loader.take_error(); !error.empty()) throw Error("{}", error);
}

std::string Tier::pressure() {
  trim_copies();
  trim_rows();
  if (!write_back.busy() || !(rows_over() || copies_over())) return "";
  if (database.waits_for_compaction())
    return "the disk is behind with merging its files; a faster disk or more cluster.server_memory would help";
  if (rows_over())
    return "memory is full of changed rows, which are being written to disk; more cluster.server_memory would help";
  return "the rows kept for a snapshot outgrew their share of cluster.server_memory, and are being written to disk";
}

void Tier::make_room() {
  if (!write_back.failure().empty() && (rows_over() || copies_over())) write_back.request_next();
  while (!pressure().empty()) {
    mailbox.wait();
    advance();
  }
  if (!write_back.failure().empty() && (rows_over() || copies_over())) {
    throw Error("the server's memory is full, and its rows cannot be written: {}", write_back.failure());
  }
}

bool Tier::has_room(const KeyList& keys) const {
  const uint64_t waiting = loader.bytes_waiting();
  const uint64_t needed = row_bytes_of(keys);
  if (needed <= shares.rows / 256) return true;
  if (waiting > shares.rows / 4) return false;
  return waiting + needed <= shares.rows / 8 || memory_.complete || !(rows_over() && write_back.busy());
}

bool Tier::has_room_ahead(const KeyList& keys) const {
  return kStepsUnderWay * row_bytes_of(keys) <= shares.rows / 2 && !rows_over() &&
         loader.bytes_waiting() <= shares.rows / 4;
}

void Tier::add_stats(StoreStats& stats) const {
  stats.memory_bytes = memory_.arena.resident_bytes() + memory_.index_arena.resident_bytes() + database.memory_bytes();
  stats.disk_bytes = database.disk_bytes();
  stats.keys_missed = loader.keys_missed();
  stats.rows_evicted = rows_evicted_;
  stats.rows_written = write_back.rows_written();
  stats.pins_spilled = pins_spilled_;
}

}  // namespace cistern::ps
