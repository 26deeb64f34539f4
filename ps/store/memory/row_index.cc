#include "ps/store/memory/row_index.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "common/base/error.h"

namespace cistern::ps {
namespace {

constexpr uint32_t kMaxPageLoad = RowIndex::kPageEntries * 7 / 10;
constexpr uint32_t kMaxMergedLoad = RowIndex::kPageEntries / 2;
constexpr unsigned kMaxDepth = 20;  // The other bits of a tag choose its place in the page.

template <typename T>
void repeat_each(std::vector<T>& items) {
  items.resize(2 * items.size());
  for (size_t index = items.size() - 1; index > 0; --index) items[index] = items[index / 2];
}

}  // namespace

PagePool::~PagePool() {
  for (std::byte* slab : slabs_) arena_.give_back(slab);
}

void PagePool::shrink() {
  constexpr size_t kPages = Arena::kSlabBytes / kPageBytes;
  std::ranges::sort(idle_);
  std::vector<void*> kept;
  std::vector<std::byte*> freed;
  for (size_t page = 0; page < idle_.size(); ++page) {
    auto* const start = static_cast<std::byte*>(idle_[page]);
    // Slabs are aligned to their size.
    if (reinterpret_cast<uintptr_t>(start) % Arena::kSlabBytes == 0 && page + kPages <= idle_.size() &&
        idle_[page + kPages - 1] == start + Arena::kSlabBytes - kPageBytes) {
      arena_.give_back(freed.emplace_back(start));
      page += kPages - 1;
    } else {
      kept.push_back(start);
    }
  }
  idle_ = std::move(kept);
  std::erase_if(slabs_, [&](std::byte* slab) { return std::ranges::binary_search(freed, slab); });
}

void* PagePool::take() {
  if (idle_.empty()) {
    std::byte* slab = slabs_.emplace_back(arena_.take());
    for (size_t offset = 0; offset < Arena::kSlabBytes; offset += kPageBytes) idle_.push_back(slab + offset);
  }
  void* page = idle_.back();
  idle_.pop_back();
  return std::memset(page, 0, kPageBytes);
}

RowIndex::RowIndex(PagePool& pages) : directory_{static_cast<Entry*>(pages.take())}, info_(1), pages_(pages) {}

RowIndex::~RowIndex() {
  for (uint64_t tag = 0; tag < kTagEnd; tag = page_end(tag)) pages_.give_back(page_of(tag));
}

size_t RowIndex::first_slot_of(uint32_t tag) const {
  const unsigned spare_bits = depth_ - info_[slot_of(tag)].depth;
  return slot_of(tag) >> spare_bits << spare_bits;
}

uint64_t RowIndex::page_end(uint32_t tag) const { return (tag | ((kTagEnd >> info_[slot_of(tag)].depth) - 1)) + 1; }

void RowIndex::place_in(Entry* page, Entry entry) {
  uint32_t place = home_of(entry.tag);
  while (page[place + kLineEntries - 1].reference != 0) place = (place + kLineEntries) % kPageEntries;
  uint32_t taken = 0;
  for (const Entry& other : std::span(page + place, kLineEntries)) taken += other.reference != 0 ? 1 : 0;
  page[place + taken] = entry;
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
  merge_if_sparse(tag);
}

void RowIndex::set_page(size_t first_slot, Entry* page, PageInfo info) {
  const size_t slots = size_t{1} << (depth_ - info.depth);
  std::fill_n(&directory_[first_slot], slots, page);
  std::fill_n(&info_[first_slot], slots, info);
}

void RowIndex::merge_if_sparse(uint32_t tag) {
  for (;;) {
    const size_t own = first_slot_of(tag);
    const uint8_t depth = info_[own].depth;
    if (depth == 0) return;
    const size_t other = own ^ (size_t{1} << (depth_ - depth));
    const uint16_t entries = info_[own].entries + info_[other].entries;
    if (info_[other].depth != depth || entries > kMaxMergedLoad) return;
    Entry* kept = directory_[other];
    for (const Entry& entry : page(tag)) {
      if (entry.reference != 0) place_in(kept, entry);
    }
    pages_.give_back(directory_[own]);
    set_page(std::min(own, other), kept, {entries, static_cast<uint8_t>(depth - 1)});
  }
}

void RowIndex::split(uint32_t tag) {
  const unsigned depth = info_[slot_of(tag)].depth + 1;
  if (depth > kMaxDepth)
    throw Error("more than {} keys of one shard share 20 bits of their hash; raise cluster.shards", kMaxPageLoad);
  const std::array halves{page_of(tag), static_cast<Entry*>(pages_.take())};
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
  for (const size_t half : {0, 1}) {
    set_page(first + (half << (depth_ - depth)), halves[half], {sizes[half], static_cast<uint8_t>(depth)});
  }
}

}  // namespace cistern::ps
