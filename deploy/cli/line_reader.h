#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/base/process.h"

namespace cistern::cli {

/// Collects what a child process writes to a pipe, as lines.
class LineReader {
 public:
  using Sink = std::function<void(std::string_view line)>;

  explicit LineReader(Sink sink);

  /// The end to hand to children. It stays open, so that a restarted child can have it too.
  int writer() const { return pipe_.writer.number(); }
  int reader() const { return pipe_.reader.number(); }

  /// Hands on the whole lines that have arrived. Never waits.
  void drain();

 private:
  const Sink sink_;
  const Pipe pipe_;
  std::string partial_;
};

}  // namespace cistern::cli
