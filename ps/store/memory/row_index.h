#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "ps/store/memory/arena.h"

namespace cistern::ps {

/// Cuts slabs into the pages of indexes.
class PagePool {
 public:
  static constexpr size_t kPageBytes = 16 * kKiB;

  explicit PagePool(Arena& arena) : arena_(arena) {}
  ~PagePool();
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// Zeroed.
  void* take();
  void give_back(void* page) { idle_.push_back(page); }
  /// Gives the arena back each slab whose pages are all idle.
  void shrink();
  size_t in_use() const { return slabs_.size() * (Arena::kSlabBytes / kPageBytes) - idle_.size(); }

 private:
  Arena& arena_;
  std::vector<std::byte*> slabs_;
  std::vector<void*> idle_;
};

/// Maps 32-bit tags to references, several to one tag if need be. Extendible hashing: a tag's high bits choose a flat
/// page, its low bits a cache line to probe from. It grows and shrinks by one page at a time, so no call takes long.
class RowIndex {
 public:
  struct Entry {
    uint32_t marked : 1;  ///< The owner's flag.
    uint32_t tag : 31;    ///< Without its lowest bit.
    uint32_t reference;   ///< 0 in an empty entry.
  };
  static constexpr uint32_t kPageEntries = PagePool::kPageBytes / sizeof(Entry);
  static constexpr uint64_t kTagEnd = uint64_t{1} << 32;

  explicit RowIndex(PagePool& pages);
  ~RowIndex();
  RowIndex(const RowIndex&) = delete;
  RowIndex& operator=(const RowIndex&) = delete;

  /// Where a search for `tag` starts.
  const Entry* home(uint32_t tag) const { return page_of(tag) + home_of(tag >> 1); }

  /// The first entry under `tag` whose reference is accepted, or null.
  template <typename Accept>
  Entry* find(uint32_t tag, Accept accept) const {
    Entry* page = page_of(tag);
    for (uint32_t place = home_of(tag >> 1);; place = (place + kLineEntries) % kPageEntries) {
      Entry* line = page + place;
      for (uint32_t found = matches(line, tag); found != 0; found &= found - 1) {
        Entry* entry = line + std::countr_zero(found);
        if (entry->reference != 0 && accept(entry->reference)) return entry;
      }
      if (line[kLineEntries - 1].reference == 0) return nullptr;
    }
  }

  /// The first reference under `tag`, or 0. `line` is its `home`. Whether there is one decides no branch.
  uint32_t first(uint32_t tag, const Entry* line) const {
    const uint32_t found = matches(line, tag);
    const uint32_t reference = line[std::countr_zero(found | 1U << (kLineEntries - 1))].reference;
    const bool is_full_of_others = reference > uint64_t{found} << 32;
    if (!is_full_of_others) [[likely]]
      return reference;
    const Entry* entry = find(tag, [](uint32_t) { return true; });
    return entry == nullptr ? 0 : entry->reference;
  }

  void insert(uint32_t tag, uint32_t reference);
  void erase(uint32_t tag, Entry* entry);

  std::span<Entry> page(uint32_t tag) const { return {page_of(tag), kPageEntries}; }
  /// The first tag beyond the page of `tag`.
  uint64_t page_end(uint32_t tag) const;

 private:
  struct PageInfo {
    uint16_t entries = 0;  ///< Kept at the page's first slot.
    uint8_t depth = 0;     ///< The number of high bits that its tags share.
  };

  /// Every probe starts at the head of a line, so a line fills from there, without gaps.
  static constexpr uint32_t kLineEntries = 8;

  /// A bit for each entry of the line that has the tag. An empty one may seem to.
  static uint32_t matches(const Entry* line, uint32_t tag) {
#if defined(__SSE2__)
    const auto four = [tag](const Entry* from) {
      const auto* words = reinterpret_cast<const float*>(from);
      const __m128 tags = _mm_shuffle_ps(_mm_load_ps(words), _mm_load_ps(words + 4), _MM_SHUFFLE(2, 0, 2, 0));
      return _mm_movemask_ps(_mm_castsi128_ps(
          _mm_cmpeq_epi32(_mm_srli_epi32(_mm_castps_si128(tags), 1), _mm_set1_epi32(static_cast<int>(tag >> 1)))));
    };
    return four(line) | four(line + 4) << 4;
#else
    uint32_t found = 0;
    for (uint32_t place = 0; place < kLineEntries; ++place) found |= uint32_t{line[place].tag == tag >> 1} << place;
    return found;
#endif
  }

  static uint32_t home_of(uint32_t short_tag) { return short_tag % kPageEntries / kLineEntries * kLineEntries; }
  static uint32_t after(uint32_t place) { return (place + 1) % kPageEntries; }
  static void place_in(Entry* page, Entry entry);
  size_t slot_of(uint32_t tag) const { return uint64_t{tag} >> (32 - depth_); }
  Entry* page_of(uint32_t tag) const { return directory_[slot_of(tag)]; }
  size_t first_slot_of(uint32_t tag) const;
  void set_page(size_t first_slot, Entry* page, PageInfo info);
  void split(uint32_t tag);
  void merge_if_sparse(uint32_t tag);

  std::vector<Entry*> directory_;
  unsigned depth_ = 0;
  std::vector<PageInfo> info_;
  PagePool& pages_;
};

}  // namespace cistern::ps
