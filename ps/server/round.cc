#include "ps/server/round.h"

#include <absl/container/flat_hash_map.h>

#include "common/base/error.h"

namespace cistern::ps {
namespace {

struct Rows {
  std::span<const Key> keys;
  const float* gradients = nullptr;
};

std::map<TableId, std::vector<Rows>> rows_by_table(const std::map<uint32_t, PushRequest>& pushes,
                                                   const std::vector<TableSpec>& tables) {
  std::map<TableId, std::vector<Rows>> found;
  for (const auto& [lane, push] : pushes) {
    if (push.is_skip()) continue;
    for (const PushRequest::Part& part : push.parts) {
      auto keys = part.rows.list().keys;
      const float* gradients = part.gradients.as<const float>().data();
      for (const Segment& segment : part.rows.segments) {
        found[segment.table].push_back({keys.first(segment.count), gradients});
        keys = keys.subspan(segment.count);
        gradients += size_t{segment.count} * tables[segment.table].dim;
      }
    }
  }
  return found;
}

}  // namespace

void Round::add(PushRequest push) {
  const RoundSlot slot = push.round.value();
  const bool fits = pushes_.empty() || (slot.lanes == lanes_ && (!is_whole() || pushes_.contains(slot.lane)));
  if (slot.lanes == 0 || slot.lanes > kMaxLanes || !fits) {
    throw BadInput("lane {} of {} does not fit round {}", slot.lane, slot.lanes, slot.number);
  }
  lanes_ = slot.lanes;
  pushes_.emplace(slot.lane, std::move(push));
}

void Round::average(const std::vector<TableSpec>& tables, Mean& mean) const {
  mean.segments.clear();
  mean.keys.clear();
  mean.gradients.clear();
  absl::flat_hash_map<Key, size_t> offsets;
  for (const auto& [table, lanes] : rows_by_table(pushes_, tables)) {
    const size_t dim = tables[table].dim;
    offsets.erase(offsets.begin(), offsets.end());  // Unlike clear, this keeps the memory.
    for (const Rows& rows : lanes) {
      const float* row = rows.gradients;
      for (const Key key : rows.keys) {
        const auto [entry, is_new] = offsets.try_emplace(key, mean.gradients.size());
        if (is_new) {
          mean.keys.push_back(key);
          mean.gradients.insert(mean.gradients.end(), row, row + dim);
        } else {
          for (size_t i = 0; i < dim; ++i) mean.gradients[entry->second + i] += row[i];
        }
        row += dim;
      }
    }
    mean.segments.push_back({table, static_cast<uint32_t>(offsets.size())});
  }
  const float share = 1.0F / static_cast<float>(lanes_);
  for (float& gradient : mean.gradients) gradient *= share;
}

}  // namespace cistern::ps
