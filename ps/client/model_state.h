#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ps/client/client.h"

namespace cistern::ps {

/// Where a model's tables and tensors lie on the servers, under a client's newest view. Safe from any thread.
class ModelState {
 public:
  /// `client` must have a view, and outlive this. Throws Error unless the view has them all.
  ModelState(Client& client, const std::vector<TableSpec>& tables, const std::vector<TableSpec>& tensors);

  /// All of `tensors`, in their order.
  std::shared_ptr<const Route> weights();

  /// `segments` name their tables by place in `tables`.
  std::shared_ptr<const Route> rows(std::vector<Segment> segments, std::span<const Key> keys);

 private:
  Client& client_;
  const std::vector<TableId> table_ids_;
  const std::vector<TableId> tensor_ids_;
  std::mutex mutex_;
  std::shared_ptr<const Route> weights_;
};

}  // namespace cistern::ps
