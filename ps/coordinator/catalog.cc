#include "ps/coordinator/catalog.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace cistern::ps {

Catalog::Catalog(const Charter& charter)
    : shard_count_(charter.cluster.shards),
      view_(std::make_shared<const View>(View{.version = 1,
                                              .incarnation = charter.incarnation,
                                              .seed = charter.train.seed,
                                              .job = charter.job_text,
                                              .server_memory = charter.cluster.server_memory,
                                              .direct_io = charter.cluster.direct_io,
                                              .restore_from = charter.restore_from,
                                              .restore_progress = charter.progress.has_value()})) {
  const auto refusals = declare(charter.tables);
  if (!refusals.empty()) throw BadInput("{}", refusals.begin()->second);
}

std::map<std::string, std::string> Catalog::declare(const std::vector<TableSpec>& tables) {
  std::map<std::string, std::string> refusals;
  std::shared_ptr<View> next;
  for (const TableSpec& table : tables) {
    try {
      validate(table);
      if (const auto known = ids_.find(table.name); known != ids_.end()) {
        if (table == (next ? next->tables : view_->tables)[known->second]) continue;
        throw BadInput("table {} exists with another shape, start value or optimizer; match those or use another name",
                       quote(table.name));
      }
      if (ids_.size() >= kMaxTables) throw BadInput("there are {} tables, which is the limit", kMaxTables);
    } catch (const BadInput& error) {
      refusals[table.name] = error.what();
      continue;
    }
    if (!next) next = std::make_shared<View>(*view_);
    ids_[table.name] = static_cast<TableId>(next->tables.size());
    next->tables.push_back(table);
  }
  if (next) {
    ++next->version;
    view_ = next;
  }
  return refusals;
}

void Catalog::place_shards(const std::vector<std::string>& addresses) {
  const auto next = std::make_shared<View>(*view_);
  ++next->version;
  ++next->epoch;
  next->servers = addresses;
  next->owners.resize(shard_count_);
  for (ShardId shard = 0; shard < shard_count_; ++shard) next->owners[shard] = shard % addresses.size();
  view_ = next;
}

}  // namespace cistern::ps
