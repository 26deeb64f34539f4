#pragma once

#include <cstdint>
#include <optional>

#include "common/base/buffer.h"
#include "common/base/clock.h"

/// Buffers that one user's processes on one host lend to each other instead of copying them. Each lies in a System V
/// segment of its own, which the kernel frees when no process has it attached, also after a crash. Memory
/// that is out on loan is never used again, whatever becomes of the borrower. Safe from any thread. A forked child
/// inherits none of it.
namespace cistern::shared_memory {

inline constexpr size_t kSmallestBytes = size_t{256} << 10;
/// In one process. Further buffers are private, since the whole host has only a few thousand segments.
inline constexpr size_t kMaxSegments = 64;
/// A loan that has not come back by then is written off with its memory.
inline constexpr Duration kLongestLoan = std::chrono::seconds(30);
/// A borrower that has not used a segment for so long lets go of it.
inline constexpr Duration kLongestIdle = std::chrono::seconds(5);

/// Names some bytes to another process.
struct Loan {
  uint64_t token = 0;  ///< Tells the segment from a later one of the same number.
  int64_t segment = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// The same in processes that see each other's segments; 0 while this one will not share.
uint64_t realm();
/// Whether the process is willing to lend and borrow, which it is at first.
void allow(bool allowed);
/// Whether `realm` is this process's. Once one has been, `allocate` gives buffers that can be lent.
bool meet(uint64_t other_realm);

/// Uninitialised, aligned to a cache line. Private if it is small or no segment can be had.
Buffer allocate(size_t bytes);
/// Whether the memory of a buffer from `allocate` may be written again, now that no copy of it is in use here.
bool may_reuse(const Buffer& block);

/// Nothing unless the buffer lies in one from `allocate`. It is kept alive until the loan is back or written off.
std::optional<Loan> lend(const Buffer& buffer, Time now);
/// The bytes, which cannot be written. The loan goes back with their last copy. Nothing if the lender has gone, or the
/// segment cannot be had.
std::optional<Buffer> borrow(const Loan& loan, Time now);
/// The buffer itself, or a copy if it is shared: for bytes that are handed to a user's program.
Buffer make_private(const Buffer& buffer);

/// Lets go of loans that are back or overdue, and of idle segments of others. Call it often.
void tidy(Time now);

}  // namespace cistern::shared_memory
