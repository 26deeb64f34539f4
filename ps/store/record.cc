#include "ps/store/record.h"

#include <endian.h>

#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cstring>

#include "common/base/error.h"

namespace cistern::ps {
namespace {

constexpr int kSeenBits = 48;
constexpr uint64_t kSeenMask = (uint64_t{1} << kSeenBits) - 1;

}  // namespace

void sort_ids(std::span<RowId> ids) { boost::sort::pdqsort_branchless(ids.begin(), ids.end()); }

DiskKey encode_key(const RowId& id) {
  return std::bit_cast<DiskKey>(std::array<uint64_t, 2>{htobe64(id.prefix()), htobe64(id.key)});
}

RowId decode_key(std::string_view bytes) {
  std::array<uint64_t, 2> words;
  if (bytes.size() != sizeof words) throw Error("a stored key has {} bytes, not {}", bytes.size(), sizeof words);
  std::memcpy(words.data(), bytes.data(), sizeof words);
  const uint64_t place = be64toh(words[0]);
  return {be64toh(words[1]), static_cast<uint32_t>(place >> 16), static_cast<uint16_t>(place),
          static_cast<uint16_t>(place >> 48)};
}

Record decode_record(const RowId& id, std::string_view value) {
  uint64_t head = 0;
  if (value.size() < sizeof head) throw Error("the stored row of key {} has only {} bytes", id.key, value.size());
  std::memcpy(&head, value.data(), sizeof head);
  return {id, head & kSeenMask, static_cast<uint16_t>(head >> kSeenBits), value.substr(sizeof head)};
}

void RecordBatch::add(const Record& record) {
  const auto head = std::bit_cast<std::array<char, 8>>(uint64_t{record.sightings} << kSeenBits | record.seen);
  items_.push_back(
      {record.id, static_cast<uint32_t>(values_.size()), static_cast<uint32_t>(head.size() + record.floats.size())});
  values_.append(head.data(), head.size()).append(record.floats);
}

void RecordBatch::sort() {
  boost::sort::pdqsort_branchless(items_.begin(), items_.end(),
                                  [](const Item& left, const Item& right) { return left.id < right.id; });
}

}  // namespace cistern::ps
