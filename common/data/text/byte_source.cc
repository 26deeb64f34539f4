#include "common/data/text/byte_source.h"

#include <algorithm>

namespace cistern::data {

std::string ByteSource::read_text(size_t bytes) {
  std::string text(bytes, '\0');
  size_t done = 0;
  for (size_t count = 1; count > 0 && done < bytes; done += count) count = read(text.data() + done, bytes - done);
  text.resize(done);
  return text;
}

void ByteSource::skip(uint64_t bytes) {
  for (size_t count = 1; count > 0 && bytes > 0; bytes -= count) {
    count = read_text(std::min<uint64_t>(bytes, 1 << 16)).size();
  }
}

}  // namespace cistern::data
