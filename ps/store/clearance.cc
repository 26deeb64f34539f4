#include "ps/store/clearance.h"

#include <malloc.h>

#include "common/base/log.h"

namespace cistern::ps {
namespace {

// The files are rewritten if they are small, if a share of them is litter, or if many numbers wait for it.
constexpr uint64_t kSmallDisk = 256 * kMiB;
constexpr uint64_t kLitterShare = 8;
constexpr size_t kMostLittered = 256;

constexpr uint64_t kStoredRowOverhead = sizeof(DiskKey) + sizeof(uint64_t);

}  // namespace

void Clearance::drop(TableId table) {
  Remains& remains = remains_[table] = {.loads = tier_.loader.last_ticket()};
  if (memory_.tables[table].first_epoch <= tier_.write_back.begun()) {
    const uint64_t row_bytes = memory_.tables[table].row_floats * sizeof(float) + kStoredRowOverhead;
    for (const ShardId shard : memory_.shards()) remains.bytes += memory_.census.at(table, shard).rows * row_bytes;
    remains.disk = Remains::Disk::kLittered;
    remains.epoch = memory_.epoch;
  }
  releasing_ = releasing_ || memory_.has_rows_of(table);
  memory_.drop_table(table);
  tier_.database.expire({});  // The next table of this number starts its steps again.
  tier_.database.condemn(tables());
  tier_.mailbox.post([] {});
}

void Clearance::advance() {
  if (releasing_) {
    releasing_ = memory_.sweep() || memory_.release_idle();
    if (releasing_) tier_.mailbox.post([] {});
    if (!releasing_) ::malloc_trim(0);
  }
  const auto is_gone = [this](const auto& entry) {
    const auto& [table, remains] = entry;
    return remains.disk == Remains::Disk::kClean && is_free_of_pins(remains) && tier_.loader.ready(remains.loads) &&
           !memory_.has_rows_of(table);
  };
  if (std::erase_if(remains_, is_gone) > 0) tier_.database.condemn(tables());
  purge_if_worthwhile();
  merge_if_top_heavy();
}

std::vector<TableId> Clearance::tables() const {
  std::vector<TableId> tables;
  tables.reserve(remains_.size());
  for (const auto& [table, remains] : remains_) tables.push_back(table);
  return tables;
}

bool Clearance::is_free_of_pins(const Remains& remains) const {
  return memory_.pins.empty() || memory_.pins.front().epoch >= remains.epoch;
}

// An older pin may still be on its way to the disk with such rows, and its view would keep them through a compaction.
void Clearance::purge_if_worthwhile() {
  if (purging_) return;
  std::vector<Remains*> littered;
  uint64_t bytes = 0;
  for (auto& [table, remains] : remains_) {
    if (remains.disk != Remains::Disk::kLittered || !is_free_of_pins(remains)) continue;
    littered.push_back(&remains);
    bytes += remains.bytes;
  }
  const std::pair state(littered.size(), memory_.disk_epoch);
  if (littered.empty() || std::exchange(judged_, state) == state) return;
  const uint64_t all = tier_.database.disk_bytes();
  if (all > kSmallDisk && bytes < all / kLitterShare && littered.size() < kMostLittered) return;
  for (Remains* remains : littered) remains->disk = Remains::Disk::kPurging;
  purging_ = true;
  purger_.post([this] { tier_.database.compact(); }, [this](const std::string& error) { end_purge(error); });
}

// RocksDB merges nothing before it has eight runs, each of which may hold every row.
void Clearance::merge_if_top_heavy() {
  if (purging_ || !tier_.database.wants_compacting()) return;
  if (std::exchange(merged_at_, memory_.disk_epoch) == memory_.disk_epoch) return;
  purging_ = true;
  purger_.post([this] { tier_.database.compact(); },
               [this](const std::string& error) {
                 purging_ = false;
                 if (!error.empty()) log::warning("old versions of rows stay on disk until more is written: {}", error);
               });
}

void Clearance::end_purge(const std::string& error) {
  purging_ = false;
  if (error.empty()) {
    judged_ = {};
  } else {
    log::warning("the rows of a dropped table stay on disk until more is written: {}", error);
  }
  for (auto& [table, remains] : remains_) {
    if (remains.disk != Remains::Disk::kPurging) continue;
    remains.disk = error.empty() ? Remains::Disk::kClean : Remains::Disk::kLittered;
    remains.epoch = memory_.epoch;  // A pin that was made meanwhile may have captured the old files.
  }
}

}  // namespace cistern::ps
