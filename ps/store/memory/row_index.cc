#include "ps/store/memory/row_index.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "common/base/error.h"

namespace cistern::ps {
namespace {

constexpr uint32_t kMaxPageLoad = RowIndex::kPageEntries * 7 / 10;
constexpr unsigned kMaxDepth = 20;  // The other bits of a tag choose its place in the page.

template <typename T>
void repeat_each(std::vector<T>& items) {
  items.resize(2 * items.size());
  for (size_t index = items.size() - 1; index > 0; --index) items[index] = items[index / 2];
}

}  // namespace

RowIndex::RowIndex(std::function<void*()> new_page) : info_(1), new_page_(std::move(new_page)) {
  directory_.push_back(empty_page());
}

RowIndex::Entry* RowIndex::empty_page() { return static_cast<Entry*>(std::memset(new_page_(), 0, kPageBytes)); }

size_t RowIndex::first_slot_of(uint32_t tag) const {
  const unsigned spare_bits = depth_ - info_[slot_of(tag)].depth;
  return slot_of(tag) >> spare_bits << spare_bits;
}

uint64_t RowIndex::page_end(uint32_t tag) const { return (tag | ((kTagEnd >> info_[slot_of(tag)].depth) - 1)) + 1; }

void RowIndex::place_in(Entry* page, Entry entry) {
  uint32_t place = home_of(entry.tag);
  while (page[place].reference != 0) place = after(place);
  page[place] = entry;
}

void RowIndex::insert(uint32_t tag, uint32_t reference) {
  while (info_[first_slot_of(tag)].entries == kMaxPageLoad) split(tag);
  place_in(page_of(tag), {0, tag >> 1, reference});
  ++info_[first_slot_of(tag)].entries;
}

// Moves later entries back over the hole, so that no probe ends early and no tombstone is needed.
void RowIndex::erase(uint32_t tag, Entry* entry) {
  Entry* page = page_of(tag);
  uint32_t hole = entry - page;
  for (uint32_t place = after(hole); page[place].reference != 0; place = after(place)) {
    if ((place - home_of(page[place].tag)) % kPageEntries >= (place - hole) % kPageEntries) {
      page[std::exchange(hole, place)] = page[place];
    }
  }
  page[hole] = {};
  --info_[first_slot_of(tag)].entries;
}

void RowIndex::split(uint32_t tag) {
  const unsigned depth = info_[slot_of(tag)].depth + 1;
  if (depth > kMaxDepth)
    throw Error("more than {} keys of one shard share 20 bits of their hash; raise cluster.shards", kMaxPageLoad);
  const std::array halves{page_of(tag), empty_page()};
  if (depth > depth_) {
    repeat_each(directory_);
    repeat_each(info_);
    ++depth_;
  }

  std::array<Entry, kMaxPageLoad + 1> entries;
  size_t count = 0;
  for (Entry& entry : page(tag)) {
    entries[count] = std::exchange(entry, {});
    count += entries[count].reference != 0;
  }
  std::array<uint16_t, 2> sizes{};
  for (const Entry& entry : std::span(entries).first(count)) {
    const unsigned half = entry.tag >> (31 - depth) & 1;
    place_in(halves[half], entry);
    ++sizes[half];
  }

  const size_t first = first_slot_of(tag);
  const size_t slots = size_t{1} << (depth_ - depth);
  for (const size_t half : {0, 1}) {
    std::fill_n(&directory_[first + half * slots], slots, halves[half]);
    std::fill_n(&info_[first + half * slots], slots, PageInfo{sizes[half], static_cast<uint8_t>(depth)});
  }
}

}  // namespace cistern::ps
