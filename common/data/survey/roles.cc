#include "common/data/survey/roles.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/data/cells.h"
#include "common/data/columns.h"

namespace cistern::data {
namespace {

using Role = Guess::Role;

/// The likeliest first.
constexpr std::string_view kLabelNames[] = {"label", "target", "y", "clicked", "click", "is_click", "outcome", "class"};
constexpr std::string_view kIdWords[] = {"id",   "uid",   "key",     "code",  "zip",      "postcode",
                                         "user", "item",  "sku",     "type",  "category", "cat",
                                         "hash", "month", "weekday", "movie", "product",  "slot"};

constexpr size_t kShownLetters = 24;
/// With its first weights and the usual rate, a model takes thousands of steps just to reach a larger value.
constexpr double kLargeTarget = 1000;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// As in `user_id`, `userId`, `item`, `slot7` and `C14`.
bool has_name_of_id(std::string_view name) {
  const size_t letters = name.find_last_not_of("0123456789_ ") + 1;
  if (name.substr(0, letters) == "C" && is_digit(name.back())) return true;
  name = name.substr(0, letters);
  if (name.ends_with("Id") || name.ends_with("ID")) return true;
  const std::string word = lower_case(name.substr(name.find_last_of("_-. ") + 1));
  return std::ranges::count(kIdWords, word) > 0 || word == "userid" || word == "itemid";
}

bool holds_numbers(const SurveyedColumn& column) { return column.filled > 0 && column.numbers == column.filled; }

/// Whether its values are among 0/1, -1/1, true/false and the like.
bool holds_usual_labels(const SurveyedColumn& column) {
  NumberRule rule = NumberRule::for_label({});
  return column.filled > 0 && column.distinct.count() <= column.values.size() &&
         std::ranges::all_of(column.values, [&](const auto& value) {
           const std::optional<double> number = parse_number(value.first);
           return (number || parse_decimal_comma(value.first)) &&
                  rule.of_number(number ? *number : *parse_decimal_comma(value.first));
         });
}

bool has_two_values(const SurveyedColumn& column) { return column.distinct.count() == 2 && column.values.size() == 2; }

std::string examples_of(const SurveyedColumn& column) {
  std::vector<std::string> values;
  for (const auto& [value, count] : column.values) {
    values.push_back(quote(value.size() > kShownLetters ? value.substr(0, kShownLetters) + "..." : value));
  }
  return fmt::format("{}{} distinct values, such as {}", column.distinct.is_exact() ? "" : "about ",
                     format_count(std::min<uint64_t>(column.distinct.count(), column.filled)), join(values));
}

std::string why_unusable(const Survey& survey, const SurveyedColumn& column) {
  if (!column.unreadable_type.empty()) return "it has " + column.unreadable_type;
  if (trim(column.name).empty()) return "it has no name";
  return column.files < survey.files() ? "some files lack it" : "";
}

Guess as_label(const SurveyedColumn& column) {
  Guess guess{&column, Role::kBinaryLabel, examples_of(column)};
  if (holds_usual_labels(column)) return guess;
  if (has_two_values(column)) {
    const auto& [first, first_count] = *column.values.begin();
    const auto& [second, second_count] = *column.values.rbegin();
    const bool is_ordered =
        holds_numbers(column) ? parse_number(first) < parse_number(second) : first_count >= second_count;
    guess.classes = is_ordered ? std::vector{first, second} : std::vector{second, first};
  } else if (holds_numbers(column)) {
    guess.role = Role::kTarget;
    guess.is_doubtful = column.largest >= kLargeTarget;
    if (guess.is_doubtful) guess.reason += "; such large values are learned slowly, so scale them to about 1";
  } else {
    guess.reason += "; but a label must be a number or one of two classes, so make a 0/1 column for each class";
    guess.is_doubtful = true;
  }
  return guess;
}

Guess as_ids(const SurveyedColumn& column) {
  Guess guess{&column, Role::kSparse, (column.is_list ? "lists of ids, " : "") + examples_of(column)};
  const auto* most = std::ranges::max_element(column.divided);
  if (!column.is_list && *most > column.filled / 20) {
    guess.separator = SurveyedColumn::kIdSeparators[most - column.divided.begin()];
  }
  return guess;
}

Guess as_feature(const SurveyedColumn& column) {
  const auto left_out = [&](const std::string& reason) { return Guess{&column, Role::kLeftOut, reason}; };
  if (column.filled == 0) return left_out("it is empty");
  if (column.is_partition && column.distinct.count() == 1) return left_out("it names a folder above all the files");
  if (column.is_list) return column.fractions > 0 ? left_out("it holds lists of fractions") : as_ids(column);
  const bool is_unique = column.filled >= 100 && column.distinct.count() >= column.filled - column.filled / 20;
  const bool is_in_order = column.steps >= column.filled - column.filled / 20;
  // Measurements in so narrow a range would repeat.
  const bool is_shuffled =
      holds_numbers(column) && column.fractions == 0 && column.largest <= 2 * static_cast<double>(column.filled);
  if (is_unique && (is_in_order || is_shuffled)) return left_out("it numbers the rows");
  if (column.amounts > 0 && column.numbers + column.amounts == column.filled && !has_name_of_id(column.name)) {
    return {.column = &column,
            .reason = "its numbers have units, brackets or marks between thousands; write them like -1234.5",
            .is_doubtful = true};
  }
  // A few cells of text among fractions are more likely damage than ids.
  const bool is_measured = column.fractions > 0 && column.numbers >= column.filled - column.filled / 20;
  // Past 2^40 a count is rare, and a hash common.
  const bool is_counted = holds_numbers(column) && column.padded == 0 && column.largest < 0x1p40;
  if (is_measured || (is_counted && !has_name_of_id(column.name))) {
    const uint64_t others = column.filled - column.numbers;
    const std::string damage = fmt::format("; but {} cells hold no number", format_count(others));
    return {.column = &column,
            .role = Role::kDense,
            .reason = examples_of(column) + (others > 0 ? damage : ""),
            .is_doubtful = others > 0};
  }
  Guess ids = as_ids(column);
  return is_unique && ids.separator.empty() ? left_out("nearly every row has its own value") : ids;
}

/// By its name, or else a column of two values: the first, the last, or the only one.
const SurveyedColumn* find_label(const Survey& survey) {
  std::vector<const SurveyedColumn*> usable;
  for (const SurveyedColumn& column : survey.columns()) {
    if (why_unusable(survey, column).empty() && !column.is_list && column.filled > 0) usable.push_back(&column);
  }
  for (const std::string_view name : kLabelNames) {
    for (const SurveyedColumn* column : usable) {
      if (folded(column->name) == name && (holds_numbers(*column) || has_two_values(*column))) return column;
    }
  }
  if (usable.size() < 2) return nullptr;
  const auto rank = [&](const SurveyedColumn* column) {
    const bool is_binary = has_two_values(*column) && column->missing <= column->filled / 100;
    const bool is_at_end = column == usable.front() || column == usable.back();
    return std::tuple(is_binary, is_at_end, holds_usual_labels(*column),
                      survey.has_header() && column == usable.back());
  };
  const SurveyedColumn* best = std::ranges::max(usable, {}, rank);
  return std::get<0>(rank(best)) ? best : nullptr;
}

}  // namespace

std::vector<Guess> guess_roles(const Survey& survey, const NamedColumns& known) {
  std::map<std::string, const SurveyedColumn*> left;
  for (const SurveyedColumn& column : survey.columns()) left[folded(column.name)] = &column;
  const auto take = [&](const std::string& name) -> const SurveyedColumn& {
    if (const auto found = left.extract(folded(name))) return *found.mapped();
    std::vector<std::string> names;
    for (const SurveyedColumn& column : survey.columns()) names.push_back(column.name);
    if (std::ranges::count(names, folded(name), folded) > 0)
      throw BadInput("the column {} is named twice in the options; give it one role", quote(name));
    throw BadInput("the data has no column {}; the nearest is {}", quote(name), quote(nearest(name, names)));
  };
  std::vector<Guess> guesses;
  for (const std::string& name : known.labels) guesses.push_back(as_label(take(name)));
  for (const std::string& name : known.dense) {
    const SurveyedColumn& column = take(name);
    guesses.push_back({&column, Role::kDense, examples_of(column)});
  }
  for (const std::string& name : known.sparse) guesses.push_back(as_ids(take(name)));
  const SurveyedColumn* label = known.labels.empty() ? find_label(survey) : nullptr;
  if (label != nullptr && left.contains(folded(label->name))) guesses.push_back(as_label(take(label->name)));

  const bool are_known = !known.dense.empty() || !known.sparse.empty();
  for (const SurveyedColumn& column : survey.columns()) {
    if (!left.contains(folded(column.name))) continue;
    const std::string reason = are_known ? "_metadata.json does not name it" : why_unusable(survey, column);
    guesses.push_back(reason.empty() ? as_feature(column) : Guess{&column, Role::kLeftOut, reason});
  }
  return guesses;
}

}  // namespace cistern::data
