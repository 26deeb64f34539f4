#include "deploy/cli/line_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "common/base/units.h"

namespace cistern::cli {

LineReader::LineReader(Sink sink) : sink_(std::move(sink)) { ::fcntl(reader(), F_SETFL, O_NONBLOCK); }

void LineReader::drain() {
  constexpr size_t kLongestLine = 16 * kMiB;
  std::array<char, 64 * kKiB> chunk;  // A pipe holds no more.
  const ssize_t count = ::read(reader(), chunk.data(), chunk.size());
  if (count <= 0) return;
  partial_.append(chunk.data(), count);
  size_t begin = 0;
  for (size_t end = 0; (end = partial_.find('\n', begin)) != std::string::npos; begin = end + 1) {
    sink_(std::string_view(partial_).substr(begin, end - begin));
  }
  partial_.erase(0, begin);
  if (partial_.size() > kLongestLine) sink_(std::exchange(partial_, {}));
}

}  // namespace cistern::cli
