#pragma once

#include <parquet/column_page.h>
#include <parquet/column_reader.h>

#include <functional>
#include <memory>

#include "common/data/parquet/column.h"
#include "common/data/parquet/page_stream.h"

namespace cistern::data {

/// The pages of one column in one row group, from the one that holds a given entry. Earlier data pages cost only their
/// headers. The dictionary is kept here, and an empty one is handed on, so indices must be looked up by the caller.
class ChunkPages final : public parquet::PageReader {
 public:
  using DictionaryDecoder = std::function<std::shared_ptr<Dictionary>(const parquet::DictionaryPage&)>;

  ChunkPages(const ParquetFile& file, std::shared_ptr<PageStream> stream, int row_group, int leaf, uint64_t entry,
             DictionaryDecoder decode_dictionary);

  std::shared_ptr<parquet::Page> NextPage() override;
  void set_max_page_header_size(uint32_t size) override { pages_->set_max_page_header_size(size); }

  /// How many entries of the first data page come before the given one. Call it once, when that page has been read.
  int64_t take_entries_to_skip() { return std::exchange(to_skip_, 0); }
  /// The dictionary, if the last page holds indices into it; or else null.
  const Dictionary* dictionary() const { return is_indexed_ ? dictionary_.get() : nullptr; }

 private:
  bool pass_page(int64_t entries);

  DictionaryCache* cache_;  ///< Null for a chunk that is read from its start, which needs none.
  std::shared_ptr<PageStream> stream_;
  DictionaryDecoder decode_dictionary_;
  uint64_t name_;
  int64_t to_skip_;
  std::shared_ptr<const Dictionary> dictionary_;
  bool owes_dictionary_;
  bool is_indexed_ = false;
  std::unique_ptr<parquet::PageReader> pages_;
};

}  // namespace cistern::data
