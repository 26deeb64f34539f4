#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/data/columns.h"
#include "common/data/damage.h"
#include "common/data/input_file.h"
#include "common/data/rows.h"

namespace cistern::data {

/// Reads files of one format, one at a time, keeping its buffers. Planning calls `start`, then `position` and `check`
/// in turn, then `finish`. Reading a split calls `resume`, then `read`. Bad data throws BadInput.
class FormatReader {
 public:
  virtual ~FormatReader() = default;

  /// Goes to the file's first row, having checked its columns. Damaged rows go to `skips` and count as no rows.
  /// Both must live while the file is being read.
  virtual void start(const InputFile& file, Selection selection, Skips& skips) = 0;
  /// All that `resume` needs to go to the next row in another process, without reading the rows before it.
  virtual std::string position() = 0;
  /// Passes over rows, checking what is cheap to check. Returns their number: fewer only at the end of the file.
  virtual uint64_t check(uint64_t rows) = 0;
  /// Throws for a fault that shows only in all the checked rows together.
  virtual void finish() {}

  virtual void resume(const InputFile& file, Selection selection, Skips& skips, std::string_view position) = 0;
  /// Appends rows to `out`. Returns their number: fewer only at the end of the file.
  virtual uint64_t read(uint64_t rows, Rows& out) = 0;

  /// A sum with one term for each row that was checked or read since the last call. It depends on content alone.
  virtual uint64_t take_checksum() = 0;
};

/// One reader of each format, made when it is first needed.
class FormatReaders {
 public:
  /// `config` must outlive it.
  explicit FormatReaders(const DataConfig& config);

  /// The reader for the format that the file's first bytes show.
  FormatReader& for_file(const InputFile& file);

 private:
  const DataConfig& config_;
  std::vector<std::unique_ptr<FormatReader>> readers_;
};

class Survey;

/// Shows `survey` the file's columns and first cells, with no job to say what they are. Throws BadInput.
void survey_file(const InputFile& file, Survey& survey);

}  // namespace cistern::data
