#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>

#include "common/base/units.h"

namespace cistern::data {

/// The decoded dictionary page of one column in one row group.
struct Dictionary {
  virtual ~Dictionary() = default;

  uint64_t end = 0;  ///< Where the page after it starts in the file.
  uint64_t bytes = 0;
};

/// Keeps dictionaries for later splits of the same row group, to which they would cost more than their rows do.
class DictionaryCache {
 public:
  static constexpr uint64_t kMaxBytes = 128 * kMiB;

  std::shared_ptr<const Dictionary> find(uint64_t name) const {
    const auto found = dictionaries_.find(name);
    return found == dictionaries_.end() ? nullptr : found->second;
  }

  /// Drops the oldest ones to stay within the limit.
  void add(uint64_t name, const std::shared_ptr<const Dictionary>& dictionary) {
    if (!dictionaries_.emplace(name, dictionary).second) return;
    order_.push_back(name);
    for (bytes_ += dictionary->bytes; bytes_ > kMaxBytes; order_.pop_front()) {
      bytes_ -= dictionaries_.extract(order_.front()).mapped()->bytes;
    }
  }

 private:
  std::unordered_map<uint64_t, std::shared_ptr<const Dictionary>> dictionaries_;
  std::deque<uint64_t> order_;
  uint64_t bytes_ = 0;
};

}  // namespace cistern::data
