#pragma once

#include <map>
#include <vector>

#include "ps/server/change.h"

namespace cistern::ps {

/// The pushes of one `sync` round, gathered until the server holds them all.
class Round {
 public:
  static constexpr uint32_t kMaxLanes = 4096;

  /// A second push for a lane, which has the same content, is dropped. Throws BadInput if the lanes do not fit.
  void add(PushRequest push);

  bool is_whole() const { return !pushes_.empty() && pushes_.size() == lanes_; }

  /// The mean gradient, summed in the order of the lanes, as a change to hold. Its shards are left to the caller.
  Change average(const std::vector<TableSpec>& tables, BufferPool& pool) const;

 private:
  uint32_t lanes_ = 0;
  std::map<uint32_t, PushRequest> pushes_;  ///< By lane.
};

}  // namespace cistern::ps
