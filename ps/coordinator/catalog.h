#pragma once

#include <map>
#include <memory>

#include "ps/coordinator/charter.h"

namespace cistern::ps {

/// Keeps the View: the declared tables and the shard map. Each change makes a new version.
class Catalog {
 public:
  explicit Catalog(const Charter& charter);

  const std::shared_ptr<const View>& view() const { return view_; }

  /// Adds the tables that are new. Returns why, by name, for each that is invalid or was declared otherwise before.
  std::map<std::string, std::string> declare(const std::vector<TableSpec>& tables);

  /// Deals the shards out evenly among the servers at `addresses`.
  void place_shards(const std::vector<std::string>& addresses);

 private:
  const uint32_t shard_count_;
  std::shared_ptr<const View> view_;
  std::map<std::string, TableId> ids_;
};

}  // namespace cistern::ps
