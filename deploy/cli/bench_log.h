#pragma once

#include <cstdint>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "common/base/files.h"

namespace cistern::cli {

/// What a benchmark is of. It names the log.
struct BenchTitle {
  std::string model;
  std::string mode;
  uint32_t batch_size = 0;
  std::string precision;
  size_t gpus = 0;
};

/// A benchmark's one file, in TRAIN_LOG_DIR or else the working folder. Safe from any thread.
class BenchLog {
 public:
  /// Neither creates a file yet. The log gets the latest guess only if the benchmark fails before `open`.
  explicit BenchLog(BenchTitle guess) : title_(std::move(guess)) {}
  void guess_again(std::string model, size_t gpus);

  /// Replaces an older log of the same title, and returns the absolute path. Others may append to it. Throws BadInput.
  std::string open(BenchTitle title, std::string_view header);
  bool is_open();
  void append(std::string_view text);

  /// The title and then `figures`, as one line of JSON.
  std::string result(const nlohmann::ordered_json& figures);

  /// Each writes the last lines; only the first call of either counts. `succeed` throws Error.
  void succeed(const nlohmann::ordered_json& figures);
  void fail(const std::string& reason);

 private:
  void create();
  void end(const nlohmann::ordered_json& figures, const char* verdict);

  std::recursive_mutex mutex_;
  BenchTitle title_;
  std::string path_;
  Descriptor file_;
  bool ended_ = false;
};

}  // namespace cistern::cli
