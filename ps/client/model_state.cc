#include "ps/client/model_state.h"

namespace cistern::ps {

ModelState::ModelState(std::shared_ptr<const View> view, const std::vector<TableSpec>& tables,
                       const std::vector<TableSpec>& tensors, BufferPool& pool)
    : view_(std::move(view)),
      table_ids_(view_->find(tables)),
      weights_(std::make_shared<const Route>(Route::of_tensors(view_, view_->find(tensors), pool))),
      pool_(pool) {}

std::shared_ptr<const Route> ModelState::rows(std::vector<Segment> segments, std::span<const Key> keys) const {
  for (Segment& segment : segments) segment.table = table_ids_.at(segment.table);
  return std::make_shared<const Route>(view_, segments, keys, pool_);
}

}  // namespace cistern::ps
