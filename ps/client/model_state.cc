#include "ps/client/model_state.h"

namespace cistern::ps {

ModelState::ModelState(Client& client, const std::vector<TableSpec>& tables, const std::vector<TableSpec>& tensors)
    : client_(client), table_ids_(client.view()->find(tables)), tensor_ids_(client.view()->find(tensors)) {}

std::shared_ptr<const Route> ModelState::weights() {
  const std::lock_guard lock(mutex_);
  const auto view = client_.view();
  if (!weights_ || weights_->view()->epoch != view->epoch) {
    weights_ = std::make_shared<const Route>(Route::of_tensors(view, tensor_ids_, client_.pool()));
  }
  return weights_;
}

std::shared_ptr<const Route> ModelState::rows(std::vector<Segment> segments, std::span<const Key> keys) {
  for (Segment& segment : segments) segment.table = table_ids_.at(segment.table);
  return std::make_shared<const Route>(client_.view(), segments, keys, client_.pool());
}

}  // namespace cistern::ps
