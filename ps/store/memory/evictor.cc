#include "ps/store/memory/evictor.h"

#include <algorithm>
#include <array>

namespace cistern::ps {
namespace {

constexpr unsigned kSampleSize = 256;
constexpr unsigned kEnoughVictims = kSampleSize / 16;
constexpr unsigned kFewestVictims = kSampleSize / 64;
constexpr uint64_t kTurnoversPerCooling = 8;
constexpr int kTicksHeld = 4;
constexpr size_t kRowsAhead = 16;

}  // namespace

uint8_t Evictor::tick(const RowSet& rows) {
  if (rows.inserted_bytes() - inserted_at_tick_ > rows.bytes() / 4) {
    inserted_at_tick_ = rows.inserted_bytes();
    tick_ = tick_ % UINT8_MAX + 1;
  }
  return tick_;
}

bool Evictor::may_go(const Row& row, Epoch disk_epoch, Urgency urgency) const {
  if (row.epoch > disk_epoch || row.state == RowState::kLoading) return false;
  return urgency != Urgency::kColdRows || row.held == 0 || (tick_ + UINT8_MAX - row.held) % UINT8_MAX >= kTicksHeld;
}

int Evictor::choose_heat(const RowSet& rows, Epoch disk_epoch, Urgency urgency) {
  if (urgency == Urgency::kAnyRows) return UINT8_MAX;
  std::array<uint16_t, UINT8_MAX + 1> all{};
  std::array<uint16_t, UINT8_MAX + 1> free_to_go{};
  for (unsigned draw = 0; draw < kSampleSize; ++draw) {
    const Row& row = *rows.nth(random_.below(rows.size()));
    ++all[row.heat];
    free_to_go[row.heat] += may_go(row, disk_epoch, urgency);
  }
  int heat = -1;
  unsigned victims = 0;
  for (unsigned colder = 0; colder < kSampleSize / 2 && victims < kEnoughVictims;) {
    colder += all[++heat];
    victims += free_to_go[heat];
  }
  return victims < kFewestVictims ? -1 : heat;
}

uint64_t Evictor::evict(RowSet& rows, uint64_t target_bytes, Epoch disk_epoch, Urgency urgency) {
  if (rows.bytes() <= target_bytes || rows.size() == 0) return 0;
  const int heat = choose_heat(rows, disk_epoch, urgency);
  if (heat < 0) return 0;

  const size_t before = rows.size();
  for (size_t left = before; left > 0 && rows.size() > 0 && rows.bytes() > target_bytes; --left) {
    if (hand_ >= rows.size()) hand_ = 0;
    if (hand_ + kRowsAhead < rows.size()) {
      __builtin_prefetch(rows.nth(std::min(hand_ + 2 * kRowsAhead, rows.size() - 1)));
      if (const Row* coming = rows.nth(hand_ + kRowsAhead); coming->heat <= heat) rows.prefetch_entry(coming->id);
    }
    Row* row = rows.nth(hand_);
    if (row->heat <= heat && may_go(*row, disk_epoch, urgency)) {
      rows.erase(row);
    } else if (rows_to_cool_ > 0) {
      row->heat /= 2;
      --rows_to_cool_;
    }
    ++hand_;
  }

  evicted_since_cooling_ += before - rows.size();
  if (evicted_since_cooling_ > kTurnoversPerCooling * before) {
    evicted_since_cooling_ = 0;
    rows_to_cool_ = rows.size();
  }
  return before - rows.size();
}

}  // namespace cistern::ps
