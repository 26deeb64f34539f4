#pragma once

#include <cstdint>

namespace cistern::nn::cuda {

/// The power of two by which gradients are multiplied on their way into fp16, so that small ones do not vanish.
class LossScale {
 public:
  static constexpr float kFirst = 65536;
  static constexpr float kHighest = 16777216;
  static constexpr uint32_t kStepsBeforeGrowth = 2000;

  float value() const { return value_; }

  /// Takes the outcome of computing a batch at `value()`. Returns true if it is to be computed again.
  bool retry_after(bool overflowed) {
    if (overflowed && value_ > 1) {
      value_ /= 2;
      calm_steps_ = 0;
      return true;
    }
    // What overflows at any scale is the batch's fault, and says nothing about the next one.
    if (overflowed) value_ = settled_;
    if (!overflowed && ++calm_steps_ % kStepsBeforeGrowth == 0 && value_ < kHighest) value_ *= 2;
    settled_ = value_;
    return false;
  }

 private:
  float value_ = kFirst;
  float settled_ = kFirst;
  uint32_t calm_steps_ = 0;
};

}  // namespace cistern::nn::cuda
