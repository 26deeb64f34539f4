#include <algorithm>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/data/dataset.h"
#include "common/data/format_reader.h"
#include "common/data/locator.h"
#include "common/data/sources.h"

namespace cistern::data {
namespace {

constexpr size_t kFewestSplits = 64;
constexpr uint64_t kMaxSplitRows = 1 << 20;

/// Cuts rows into splits in one pass, without knowing their number. A split starts as one batch; whenever there are
/// twice as many splits as needed, neighbours are joined. So every cut is a place where a position was taken.
class Cutter {
 public:
  explicit Cutter(uint32_t batch_size) : split_rows_(batch_size) {}

  uint64_t rows() const { return rows_; }
  uint64_t rows_to_next_cut() const { return split_rows_ - rows_ % split_rows_; }

  /// Takes a piece that does not cross a cut. `continues` says that it follows the last one in the same file.
  void add(Piece piece, bool continues) {
    if (rows_ % split_rows_ == 0) splits_.emplace_back();
    rows_ += piece.rows;
    Run run{{std::move(piece)}, continues};
    append(splits_.back(), run);
    if (rows_ == 2 * kFewestSplits * split_rows_ && 2 * split_rows_ <= kMaxSplitRows) join_neighbours();
  }

  Plan finish() {
    Plan plan{.rows = rows_};
    for (Run& run : splits_) {
      Split& split = plan.splits.emplace_back(Split{.locator = encode_locator(run.pieces)});
      if (split.locator.size() > kMaxLocatorBytes) {
        throw BadInput("one split would span {} files, from {} on, which is more than a lease can name; merge them",
                       format_count(run.pieces.size()), run.pieces[0].path);
      }
      for (const Piece& piece : std::exchange(run.pieces, {})) {
        split.rows += piece.rows;
        plan.fingerprint = hash_combine(plan.fingerprint, piece.checksum);
      }
      plan.fingerprint = hash_combine(plan.fingerprint, split.rows);
    }
    return plan;
  }

 private:
  struct Run {
    std::vector<Piece> pieces;
    bool continues = false;
  };

  static void append(Run& run, Run& next) {
    auto first = next.pieces.begin();
    if (run.pieces.empty()) {
      run.continues = next.continues;
    } else if (next.continues) {
      run.pieces.back().rows += first->rows;
      run.pieces.back().checksum += first->checksum;
      ++first;
    }
    std::move(first, next.pieces.end(), std::back_inserter(run.pieces));
  }

  void join_neighbours() {
    std::vector<Run> joined(kFewestSplits);
    for (size_t split = 0; split < splits_.size(); ++split) append(joined[split / 2], splits_[split]);
    splits_ = std::move(joined);
    split_rows_ *= 2;
  }

  uint64_t split_rows_;
  uint64_t rows_ = 0;
  std::vector<Run> splits_;
};

void cut_file(const InputFile& file, FormatReader& reader, uint64_t max_rows, Cutter& cutter) {
  const uint64_t stamp = file.stamp();
  for (bool continues = false; cutter.rows() < max_rows; continues = true) {
    Piece piece{.path = file.path(), .stamp = stamp, .position = reader.position()};
    piece.rows = reader.check(std::min(cutter.rows_to_next_cut(), max_rows - cutter.rows()));
    piece.checksum = reader.take_checksum();
    if (piece.rows == 0) break;
    cutter.add(std::move(piece), continues);
  }
  reader.finish();
}

}  // namespace

Plan plan_data(const DataConfig& config, const std::vector<std::string>& sources, const PlanOptions& options) {
  if (options.batch_size == 0) throw BadInput("the batch size must be at least 1");
  const uint64_t max_rows = options.max_rows == 0 ? UINT64_MAX : options.max_rows;
  FormatReaders readers(config);
  Cutter cutter(options.batch_size);
  uint64_t files = 0;
  for (const std::string& path : find_files(sources)) {
    if (cutter.rows() == max_rows) break;
    ++files;
    const InputFile file(path);
    FormatReader& reader = readers.for_file(file);
    reader.start(file, options.labels);
    cut_file(file, reader, max_rows, cutter);
  }
  if (cutter.rows() == 0) throw BadInput("there is no row of data in {}", join(sources));
  Plan plan = cutter.finish();
  plan.files = files;
  return plan;
}

}  // namespace cistern::data
