#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cistern {

/// Deduplicates keys: numbers them from 0, in the order in which they first appear. It keeps its memory between uses.
class KeyNumbers {
 public:
  static constexpr size_t kMaxKeys = size_t{1} << 28;

  /// Forgets all keys, and makes room for `count` of them, repeats included: at most kMaxKeys.
  void start(size_t count);
  /// Writes each key's number.
  void add(std::span<const uint64_t> keys, uint32_t* numbers);
  /// By number.
  std::span<const uint64_t> distinct() const { return {distinct_.data(), count_}; }

 private:
  std::vector<uint64_t> distinct_;
  uint32_t count_ = 0;
  /// Open addressing. An entry is `base_` plus a number; a lower one is free, so raising `base_` clears.
  std::vector<uint32_t> index_;
  uint32_t base_ = 1;
  int index_bits_ = 0;
};

}  // namespace cistern
