#pragma once

#include <atomic>
#include <initializer_list>
#include <span>

namespace cistern::trainer {

/// Checks and clips a step's gradients before any part of them is sent. Safe from any thread.
class GradientGuard {
 public:
  static constexpr int kMaxSkipsInARow = 10;

  /// A `clip_norm` of 0 turns clipping off.
  explicit GradientGuard(double clip_norm) : clip_norm_(clip_norm) {}

  /// Scales `gradients` so that their joint norm is at most `clip_norm`. `observations` of buffers are only checked.
  /// Returns false if a value, or its square, is not finite: the step is then to be pushed as a skip.
  /// Throws ps::JobError for the last of `kMaxSkipsInARow`.
  bool admit(std::initializer_list<std::span<float>> gradients, std::span<const float> observations = {});

 private:
  const double clip_norm_;
  std::atomic<int> skips_in_a_row_ = 0;
};

}  // namespace cistern::trainer
