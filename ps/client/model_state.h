#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ps/client/route.h"

namespace cistern::ps {

/// Where a model's tables and tensors lie on the servers.
class ModelState {
 public:
  /// Throws Error unless the view has them all.
  ModelState(std::shared_ptr<const View> view, const std::vector<TableSpec>& tables,
             const std::vector<TableSpec>& tensors, BufferPool& pool);

  const std::shared_ptr<const View>& view() const { return view_; }

  /// All of `tensors`, in their order.
  const std::shared_ptr<const Route>& weights() const { return weights_; }

  /// `segments` name their tables by place in `tables`. Safe from any thread.
  std::shared_ptr<const Route> rows(std::vector<Segment> segments, std::span<const Key> keys) const;

 private:
  const std::shared_ptr<const View> view_;
  const std::vector<TableId> table_ids_;
  const std::shared_ptr<const Route> weights_;
  BufferPool& pool_;
};

}  // namespace cistern::ps
