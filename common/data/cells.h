#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/data/rows.h"

/// What a cell means. The rules are the same in every file format.
namespace cistern::data {

/// Without the spaces, tabs and no-break spaces around it.
std::string_view trim(std::string_view text);

std::string lower_case(std::string_view text);

/// The key of an id: the integer that it spells in plain decimal form, or else its hash. Stored data depends on it.
Key key_of(std::string_view text);

/// Adds a cell's ids to the open row: none if it is missing, several if `separator` is not empty and divides it.
void add_ids(std::string_view cell, std::string_view separator, IdColumn& column);

/// Adds the id that the number's shortest text would give; none for NaN.
void add_id(double number, IdColumn& column);
void add_id(float number, IdColumn& column);

/// The number, 1 or 0 for a word such as true or no, NaN for a missing value, and nothing for other text.
std::optional<double> parse_number(std::string_view cell);

/// The quick way through the commonest dense cell: at most 9 digits, or none for 0. Returns false for any other.
inline bool parse_count(std::string_view cell, float& value) {
  if (cell.size() > 9) return false;
  uint32_t count = 0;
  for (const char letter : cell) {
    if (letter < '0' || letter > '9') return false;
    count = 10 * count + (letter - '0');
  }
  value = static_cast<float>(count);
  return true;
}

/// The dense value for a number, 0 for NaN, and nothing if it does not fit a float.
inline std::optional<float> dense_value(double number) {
  if (number >= -0x1.fffffep127 && number <= 0x1.fffffep127) return static_cast<float>(number);
  return number != number ? std::optional(0.0F) : std::nullopt;
}

/// Reads the labels of one file, in which the negative class is 0 or -1, but not both.
class LabelRule {
 public:
  /// 0 or 1, and nothing for a number that is no label.
  std::optional<float> operator()(double number) {
    has_zero_ |= number == 0;
    has_minus_one_ |= number == -1;
    if ((number != 1 && number != 0 && number != -1) || (has_zero_ && has_minus_one_)) return std::nullopt;
    return number == 1 ? 1.0F : 0.0F;
  }

  /// Why the last cell, which read `cell`, was refused.
  std::string complaint(std::string_view cell) const;

 private:
  bool has_zero_ = false;
  bool has_minus_one_ = false;
};

/// The second halves of messages, after the cell's place.
std::string dense_complaint(std::string_view cell);
std::string overflow_complaint();

}  // namespace cistern::data
