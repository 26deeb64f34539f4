#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "common/data/text/byte_source.h"

namespace cistern::data {

/// The file's text from its start, decompressed and, if it is UTF-16, converted. Throws BadInput for other formats.
std::unique_ptr<ByteSource> open_text(const InputFile& file);

/// Opens text in its middle. Text that gives no bookmarks is decoded once into a temporary file, which has no name
/// and so ends with this object or its process.
class TextSeeker {
 public:
  /// `bookmark` is what the source from `open_text` gave for `offset`. The result must not outlive this object.
  std::unique_ptr<ByteSource> open_at(const InputFile& file, uint64_t offset, std::string_view bookmark);

 private:
  struct Extent {
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  void create_spool();
  Extent spool(const InputFile& file);

  std::unique_ptr<FILE, int (*)(FILE*)> writer_{nullptr, nullptr};
  std::unique_ptr<InputFile> spool_;
  std::map<std::pair<std::string, uint64_t>, Extent> extents_;  ///< By path and stamp.
};

}  // namespace cistern::data
