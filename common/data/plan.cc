#include <algorithm>
#include <filesystem>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/data/dataset.h"
#include "common/data/format_reader.h"
#include "common/data/locator.h"
#include "common/data/metadata.h"

namespace cistern::data {
namespace {

constexpr size_t kFewestSplits = 64;
constexpr uint64_t kMaxSplitRows = 1 << 20;
constexpr uint64_t kWideDamage = 100;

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

  /// Adds the splits to `plan` as a pass.
  void finish(Selection selection, Plan& plan) {
    if (rows_ > 0 && plan.rows > 0) {
      plan.pass_starts.push_back(plan.splits.size());
      plan.fingerprint = hash_combine(plan.fingerprint, plan.splits.size());
    }
    plan.rows += rows_;
    for (Run& run : splits_) {
      Split& split = plan.splits.emplace_back(Split{.locator = encode_locator({selection, run.pieces})});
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

/// The rows that a file list's metadata gives its files. It is only compared with them, so damage is no error.
class DeclaredRows {
 public:
  DeclaredRows(const Source& source, std::vector<std::string>& warnings) : warnings_(warnings) {
    path_ = source.is_list ? find_metadata(source).value_or("") : "";
    try {
      if (!path_.empty()) rows_ = read_metadata(path_).rows;
    } catch (const BadInput& error) {
      warnings_.push_back(fmt::format("{}; it is ignored", error.what()));
    }
  }

  /// Warns of the first file that differs.
  void compare(const std::string& file, uint64_t rows) {
    const auto [first, last] = rows_.equal_range(std::filesystem::path(file).filename());
    if (first == last || std::any_of(first, last, [&](const auto& entry) { return entry.second == rows; })) return;
    warnings_.push_back(fmt::format("{} holds {} rows, but {} says {}; all that it holds are read", file,
                                    format_count(rows), path_, format_count(first->second)));
    rows_.clear();
  }

 private:
  std::vector<std::string>& warnings_;
  std::string path_;
  std::multimap<std::string, uint64_t> rows_;
};

class Planner {
 public:
  Planner(const DataConfig& config, const PlanOptions& options)
      : options_(options),
        selection_{options.labels, options.groups},
        left_(options.max_rows == 0 ? UINT64_MAX : options.max_rows),
        skips_(config.max_bad_rows, options.labels),
        readers_(config),
        cutter_(options.batch_size) {}

  void add(const Source& source) {
    DeclaredRows declared(source, plan_.warnings);
    for (const std::string& path : source.files) {
      if (left_ == 0) return;
      const uint64_t before = cutter_.rows() + skips_.count();
      const InputFile file(path);
      try {
        cut(file);
      } catch (const BadInput&) {
        if (options_.labels && !skips_.are_allowed()) refuse_if_widely_damaged(file);
        throw;
      }
      if (left_ > 0) declared.compare(path, cutter_.rows() + skips_.count() - before);
    }
  }

  void end_pass() { std::exchange(cutter_, Cutter(options_.batch_size)).finish(selection_, plan_); }

  Plan finish() {
    end_pass();
    plan_.skipped_rows = skips_.count();
    for (const std::string& row : skips_.named()) plan_.warnings.push_back("skipped " + row);
    return std::move(plan_);
  }

 private:
  void cut(const InputFile& file) {
    ++plan_.files;
    FormatReader& reader = readers_.for_file(file);
    reader.start(file, selection_, skips_);
    const uint64_t stamp = file.stamp();
    for (bool continues = false; left_ > 0; continues = true) {
      Piece piece{.path = file.path(), .stamp = stamp, .position = reader.position()};
      piece.rows = reader.check(std::min(cutter_.rows_to_next_cut(), left_));
      piece.checksum = reader.take_checksum();
      if (piece.rows == 0) break;
      left_ -= piece.rows;
      cutter_.add(std::move(piece), continues);
    }
    reader.finish();
  }

  /// Skipping is no remedy for a fault that many rows have, so this names the first without that advice.
  void refuse_if_widely_damaged(const InputFile& file) {
    Skips damaged(kWideDamage, true);
    FormatReader& reader = readers_.for_file(file);
    try {
      reader.start(file, selection_, damaged);
      const uint64_t whole = reader.check(10 * kWideDamage);
      if (damaged.count() <= whole) return;
    } catch (const BadInput&) {
      if (damaged.count() < kWideDamage) return;
    }
    throw BadInput("{}", damaged.named().front());
  }

  const PlanOptions options_;
  const Selection selection_;
  uint64_t left_;
  Skips skips_;
  FormatReaders readers_;
  Cutter cutter_;
  Plan plan_;
};

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

}  // namespace

Plan plan_data(const DataConfig& config, const std::vector<std::string>& sources, const PlanOptions& options) {
  if (options.batch_size == 0) throw BadInput("the batch size must be at least 1");
  const std::vector<Source> found = find_sources(sources);
  const bool passes = options.passes && config.passes.value_or(std::ranges::all_of(found, &Source::is_list));
  Planner planner(config, options);
  for (const Source& source : found) {
    planner.add(source);
    if (passes) planner.end_pass();
  }
  Plan plan = planner.finish();
  if (plan.rows > 0) return plan;
  if (!options.labels) {
    log::warning("there is no row of data in {}", join(sources));
    return plan;
  }
  if (plan.skipped_rows == 0) throw BadInput("there is no row of data in {}", join(sources));
  throw BadInput("every row of {} is damaged; {}", join(sources), plan.warnings.back());
}

std::string describe(const std::string& use, const Plan& plan) {
  std::string text = fmt::format("{} data: {} in {}, {}", use, counted(plan.rows, "row"), counted(plan.files, "file"),
                                 counted(plan.splits.size(), "split"));
  if (!plan.pass_starts.empty()) text += fmt::format(" in {} passes", plan.pass_starts.size() + 1);
  if (plan.skipped_rows > 0) text += fmt::format("; {} skipped", counted(plan.skipped_rows, "damaged row"));
  for (const std::string& warning : plan.warnings) text += "\n  " + warning;
  return text + "\n";
}

}  // namespace cistern::data
