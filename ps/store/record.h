#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/job/table_spec.h"

/// Rows as they are stored; docs/formats.md gives the bytes.
namespace cistern::ps {

static_assert(std::endian::native == std::endian::little);

/// Names a row within a store. Ordered as on disk.
struct RowId {
  Key key = 0;
  uint32_t tag = 0;  ///< The low half of the key's hash.
  uint16_t table = 0;
  uint16_t shard = 0;

  /// What comes before the key in that order.
  uint64_t prefix() const { return uint64_t{shard} << 48 | uint64_t{tag} << 16 | table; }

  bool operator==(const RowId& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
  bool operator<(const RowId& other) const {
    return prefix() != other.prefix() ? prefix() < other.prefix() : key < other.key;
  }
};

static_assert(std::has_unique_object_representations_v<RowId>);

void sort_ids(std::span<RowId> ids);

using DiskKey = std::array<char, 16>;
DiskKey encode_key(const RowId& id);
/// Throws Error unless `bytes` has the size of a DiskKey.
RowId decode_key(std::string_view bytes);

struct Record {
  RowId id;
  uint64_t seen = 0;        ///< The table's step at the last push.
  uint16_t sightings = 0;   ///< Of a key that is not yet admitted; 0 for a row.
  std::string_view floats;  ///< Weights, then optimizer state; not aligned. Empty until the key is admitted.
};

/// Points into `value`. Throws Error if that is too short.
Record decode_record(const RowId& id, std::string_view value);

/// Records on their way to or from the disk.
class RecordBatch {
 public:
  /// Whoever fills a batch stops soon after this.
  static constexpr size_t kFullBytes = 512 * kKiB;

  /// Makes room for a batch that will be filled, so that it seldom has to move.
  void reserve() { values_.reserve(kFullBytes + kFullBytes / 2); }
  void add(const Record& record);
  void sort();

  size_t size() const { return items_.size(); }
  size_t bytes() const { return values_.size() + items_.size() * sizeof(Item); }
  const RowId& id(size_t index) const { return items_[index].id; }
  std::string_view value(size_t index) const { return {values_.data() + items_[index].offset, items_[index].size}; }

 private:
  struct Item {
    RowId id;
    uint32_t offset;
    uint32_t size;
  };
  std::vector<Item> items_;
  std::string values_;
};

}  // namespace cistern::ps
