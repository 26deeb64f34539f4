#include "common/data/parquet/chunk_pages.h"

#include <parquet/metadata.h>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"

namespace cistern::data {
namespace {

std::shared_ptr<parquet::Page> empty_dictionary() {
  return std::make_shared<parquet::DictionaryPage>(std::make_shared<arrow::Buffer>(std::string_view("")), 0,
                                                   parquet::Encoding::PLAIN);
}

bool is_empty_data(const parquet::Page& page) {
  return page.type() != parquet::PageType::DICTIONARY_PAGE &&
         static_cast<const parquet::DataPage&>(page).num_values() == 0;
}

uint64_t start_of(const parquet::ColumnChunkMetaData& chunk) {
  const int64_t dictionary = chunk.has_dictionary_page() ? chunk.dictionary_page_offset() : 0;
  return dictionary > 0 && dictionary < chunk.data_page_offset() ? dictionary : chunk.data_page_offset();
}

}  // namespace

ChunkPages::ChunkPages(const ParquetFile& file, std::shared_ptr<PageStream> stream, int row_group, int leaf,
                       uint64_t entry, DictionaryDecoder decode_dictionary)
    : cache_(entry > 0 ? &file.dictionaries : nullptr),
      stream_(std::move(stream)),
      decode_dictionary_(std::move(decode_dictionary)),
      name_(hash_combine(hash_combine(file.identity, row_group), leaf)),
      to_skip_(static_cast<int64_t>(entry)),
      dictionary_(file.dictionaries.find(name_)),
      owes_dictionary_(dictionary_ != nullptr) {
  const auto group = file.metadata.RowGroup(row_group);
  const auto chunk = group->ColumnChunk(leaf);
  if (chunk->crypto_metadata() || !chunk->file_path().empty()) {
    throw BadInput("{}, column {}: it is {}, which Cistern does not read; write it to a plain Parquet file",
                   file.input.path(), quote(file.metadata.schema()->Column(leaf)->path()->ToDotString()),
                   chunk->crypto_metadata() ? "encrypted" : "stored in another file");
  }
  stream_->seek(dictionary_ ? dictionary_->end : start_of(*chunk));
  const bool always_compressed =
      file.metadata.writer_version().VersionLt(parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION());
  pages_ = Open(stream_, chunk->num_values(), chunk->compression(), file.properties,
                *file.metadata.schema()->Column(leaf), always_compressed);
  pages_->set_max_page_header_size(PageStream::kPeekDivisor * parquet::kDefaultMaxPageHeaderSize);
  if (entry > 0) pages_->set_data_page_filter([this](const auto& page) { return pass_page(page.num_values); });
}

std::shared_ptr<parquet::Page> ChunkPages::NextPage() {
  if (std::exchange(owes_dictionary_, false)) return empty_dictionary();
  std::shared_ptr<parquet::Page> page = pages_->NextPage();
  // The column reader would take an empty page for the end of the column.
  while (page && is_empty_data(*page)) page = pages_->NextPage();
  if (!page) return nullptr;
  if (page->type() != parquet::PageType::DICTIONARY_PAGE) {
    const parquet::Encoding::type encoding = static_cast<const parquet::DataPage&>(*page).encoding();
    is_indexed_ = encoding == parquet::Encoding::RLE_DICTIONARY || encoding == parquet::Encoding::PLAIN_DICTIONARY;
    return page;
  }
  const std::shared_ptr<Dictionary> decoded = decode_dictionary_(static_cast<const parquet::DictionaryPage&>(*page));
  decoded->end = *stream_->Tell();
  dictionary_ = decoded;
  if (cache_ != nullptr) cache_->add(name_, dictionary_);
  return empty_dictionary();
}

bool ChunkPages::pass_page(int64_t entries) {
  if (to_skip_ == 0 || entries > to_skip_) return false;
  to_skip_ -= entries;
  stream_->drop_next_read();
  return true;
}

}  // namespace cistern::data
