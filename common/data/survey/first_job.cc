#include "common/data/survey/first_job.h"

#include <algorithm>
#include <bit>

#include "common/base/text.h"
#include "common/data/columns.h"
#include "common/data/metadata.h"
#include "common/data/survey/roles.h"
#include "common/job/document.h"

namespace cistern::data {
namespace {

using Role = Guess::Role;

std::string list_of(std::vector<std::string> items) {
  for (std::string& item : items) item = yaml::print_text(item);
  return "[" + join(items) + "]";
}

std::string one_or_list_of(const std::vector<std::string>& items) {
  return items.size() == 1 ? yaml::print_text(items[0]) : list_of(items);
}

/// The bytes of the first character, if it is UTF-8 that every YAML reader takes in a comment; otherwise 0.
size_t safe_bytes(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const size_t size = std::countl_one(first);
  if (size == 0) return first >= ' ' && first <= '~' ? 1 : 0;
  if (size == 1 || size > std::min<size_t>(4, text.size())) return 0;
  char32_t letter = first & (0x7f >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    letter = letter << 6 | (byte & 0x3f);
  }
  const char32_t lowest = size == 2 ? 0xa0 : size == 3 ? 0x800 : 0x10000;
  const bool is_character = letter <= 0x10ffff && (letter >> 11) != 0xd800 >> 11 && (letter >> 1) != 0xfffe >> 1;
  const bool is_break_or_mark = letter == 0x2028 || letter == 0x2029 || letter == 0xfeff;
  return letter >= lowest && is_character && !is_break_or_mark ? size : 0;
}

std::string comment(std::string_view text) {
  std::string shown = "# ";
  while (!text.empty()) {
    const size_t size = safe_bytes(text);
    shown += size == 0 ? "?" : text.substr(0, size);
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return shown + "\n";
}

std::string line(const std::string& content, const std::string& remark) {
  return fmt::format("{:<28}  {}", content, comment(remark));
}

class Writer {
 public:
  Writer(const Survey& survey, std::vector<Guess> guesses) : survey_(survey), guesses_(std::move(guesses)) {}

  FirstJob write(const FirstJobOptions& options, bool are_labels_known) {
    job_.text = comment(fmt::format("Guessed from {} {} rows of the data. Check the role of each column, then run",
                                    survey_.saw_all() ? "all" : "the first", format_count(survey_.rows()))) +
                "#   cistern check job.yaml\n#   cistern train job.yaml --out runs/first\n";
    write_paths(options);
    write_labels(are_labels_known);
    write_features("dense", Role::kDense, "numbers; an empty cell is 0");
    write_features("sparse", Role::kSparse, "ids and categories; each value gets an embedding");
    write_rest();
    write_training();
    return std::move(job_);
  }

 private:
  std::vector<std::string> names_of(const auto& is_chosen) const {
    std::vector<std::string> names;
    for (const Guess& guess : guesses_) {
      if (is_chosen(guess)) names.push_back(guess.column->name);
    }
    return names;
  }

  void write_paths(const FirstJobOptions& options) {
    job_.text += "data:\n  train: " + one_or_list_of(options.train) + "\n";
    job_.text += options.eval.empty() ? line("  # eval: held-out.csv", "rows that are not trained on, to be scored")
                                      : "  eval: " + one_or_list_of(options.eval) + "\n";
    if (survey_.has_header()) return;
    std::vector<std::string> names;
    for (const SurveyedColumn& column : survey_.columns()) names.push_back(column.name);
    job_.text += "  # The data has no header, so these names stand for one.\n  columns: " + list_of(names) + "\n";
  }

  void write_labels(bool are_known) {
    const std::vector<std::string> labels = names_of([](const Guess& guess) { return guess.is_label(); });
    if (labels.empty()) {
      job_.text += line("  label: label", "CHANGE THIS: no column looks like the one to predict");
      job_.doubts.emplace_back("no column looks like a label; name it with --label or under data.label");
      return;
    }
    const Guess& first = *std::ranges::find_if(guesses_, &Guess::is_label);
    job_.text +=
        line("  label: " + one_or_list_of(labels), "to predict" + (labels.size() > 1 ? "" : ": " + first.reason));
    if (!are_known && folded(labels[0]) != "label") {
      job_.doubts.push_back(fmt::format("{} is taken as the label; if that is wrong, give --label", quote(labels[0])));
    }
    const std::vector<std::string> targets = names_of([](const Guess& guess) { return guess.role == Role::kTarget; });
    if (!targets.empty())
      job_.text += line("  regression: " + list_of(targets), "a quantity, and not one of two classes");
    std::string classes;
    for (const Guess& guess : guesses_) {
      if (guess.is_label() && guess.column->missing > 0) {
        job_.doubts.push_back(fmt::format("{} is missing in {} of these rows; remove them, or set data.max_bad_rows",
                                          quote(guess.column->name), format_count(guess.column->missing)));
      }
      if (guess.classes.empty()) continue;
      classes += fmt::format("    {}: {}\n", yaml::print_text(guess.column->name), list_of(guess.classes));
      job_.doubts.push_back(fmt::format("{} is taken as the positive class of {}; if that is wrong, swap data.classes",
                                        quote(guess.classes[1]), quote(guess.column->name)));
    }
    if (!classes.empty()) job_.text += line("  classes:", "the negative class, and then the positive one") + classes;
  }

  void write_features(const std::string& key, Role role, const std::string& meaning) {
    std::string items;
    for (const Guess& guess : guesses_) {
      if (guess.role == role) items += line("    - " + yaml::print_text(guess.column->name), guess.reason);
    }
    if (!items.empty()) job_.text += line("  " + key + ":", meaning) + items;
    has_features_ = has_features_ || !items.empty();
  }

  void write_rest() {
    std::string separators;
    std::string left_out;
    for (const Guess& guess : guesses_) {
      const std::string& name = guess.column->name;
      const char* verdict = guess.role == Role::kLeftOut ? "is left out, since" : "has";
      if (guess.is_doubtful) job_.doubts.push_back(fmt::format("{} {} {}", quote(name), verdict, guess.reason));
      if (!guess.separator.empty()) {
        separators += fmt::format("    {}: {}\n", yaml::print_text(name), yaml::print_text(guess.separator));
      }
      if (guess.role == Role::kLeftOut)
        left_out += "  " + comment("Left out: " + quote(name) + ", since " + guess.reason);
    }
    if (!separators.empty()) job_.text += line("  multi_hot:", "what divides a cell of several ids") + separators;
    job_.text += left_out;
    if (!has_features_)
      job_.doubts.emplace_back("no column looks like a feature; list some under data.dense or data.sparse");
    if (survey_.damaged_rows() == 0) return;
    const std::string damage = fmt::format("{} of these rows are damaged", format_count(survey_.damaged_rows()));
    job_.text += line(fmt::format("  # max_bad_rows: {}", survey_.damaged_rows()), damage + "; this would skip them");
    job_.doubts.push_back(damage + "; `cistern check` names the first");
  }

  /// Little data gets small batches, and more epochs, so that it takes a few hundred steps.
  void write_training() {
    const uint64_t rows = survey_.saw_all() ? survey_.rows() : UINT32_MAX;
    const uint64_t batch_size = std::clamp<uint64_t>(std::bit_floor(rows / 256), 32, 1024);
    const uint64_t epochs = std::clamp<uint64_t>(256 * batch_size / rows, 1, 10);
    job_.text += "model:\n" + line("  type: dcn", "or dcn_v2, deepfm, dlrm, wide_deep, logistic") +
                 line("  embedding_dim: 8", "floats for each id") +
                 line("  mlp: [64, 32]", "widths of the hidden layers") +
                 "optimizer: {type: adam, lr: 0.003}\ntrain:\n" + fmt::format("  batch_size: {}\n", batch_size) +
                 line(fmt::format("  epochs: {}", epochs), "raise it while the evaluation improves");
  }

  const Survey& survey_;
  const std::vector<Guess> guesses_;
  FirstJob job_;
  bool has_features_ = false;
};

}  // namespace

FirstJob write_first_job(const FirstJobOptions& options) {
  std::vector<std::string> files;
  for (const Source& source : find_sources(options.train))
    files.insert(files.end(), source.files.begin(), source.files.end());
  find_sources(options.eval);
  NamedColumns known = declared_columns(options.train).value_or(NamedColumns{});
  if (!options.labels.empty()) known.labels = options.labels;
  for (const std::string& label : known.labels) {
    std::erase(known.dense, label);
    std::erase(known.sparse, label);
  }
  const Survey survey(files);
  return Writer(survey, guess_roles(survey, known)).write(options, !known.labels.empty());
}

}  // namespace cistern::data
