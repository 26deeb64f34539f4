#pragma once

#include <cstdint>

#include "ps/store/record.h"

namespace cistern::ps {

/// Each pin ends an epoch.
using Epoch = uint32_t;

enum class RowState : uint8_t {
  kAbsent,     ///< Known not to be on disk.
  kLoading,    ///< Holds a place for what the disk will answer.
  kCandidate,  ///< Seen, but not yet admitted.
  kLive,
};

/// The head of a row's record in memory. If it is `wide`, the weights and the optimizer state follow.
struct alignas(32) Row {
  RowId id;
  uint64_t seen : 48 = 0;
  uint64_t sightings : 16 = 0;
  Epoch epoch = 0;  ///< The row has not changed since this one.
  RowState state = RowState::kAbsent;
  bool wide = false;
  uint8_t heat = 0;  ///< Counts uses, and is halved now and then.
  uint8_t held = 0;  ///< The Evictor's tick when it was fetched for a push that has not yet come, or 0.

  float* floats() { return reinterpret_cast<float*>(this + 1); }
  const float* floats() const { return reinterpret_cast<const float*>(this + 1); }
  void warm() { heat += heat < UINT8_MAX; }
};
static_assert(sizeof(Row) == 32);

}  // namespace cistern::ps
