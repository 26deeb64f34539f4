#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/job/document.h"

/// The kinds of value that a key can have.
namespace cistern::yaml {

/// `read` throws BadInput that names the value's place. It gives back exactly what `write` was given.
template <typename T>
struct Codec {
  std::function<T(const Value&)> read;
  std::function<Value(const T&)> write;
};

Value literal(std::string text);

/// Also 1e6 and 10_000.
uint64_t read_integer(const Value& value, uint64_t lowest, uint64_t highest);

/// The place of the value among `names`, ignoring case.
size_t read_choice(const Value& value, const std::vector<std::string>& names);

/// The items of a list. A scalar counts as a list of one.
std::vector<Value> items_of(const Value& value);

/// Throws BadInput unless the value is a map or null.
void require_map(const Value& value);

Codec<std::string> text();  ///< Not empty.
Codec<bool> boolean();
Codec<uint64_t> bytes();
Codec<Duration> duration();

/// Becomes absolute: from `folder` if the file gave it, from the working folder if an override did.
Codec<std::string> path(const std::string& folder);

/// From `lowest` to `highest`, both included.
Codec<double> number(double lowest = std::numeric_limits<double>::lowest(),
                     double highest = std::numeric_limits<double>::max());
Codec<double> fraction_below_one();
Codec<double> fraction_above_zero();

/// A list of texts of which no two are the same.
Codec<std::vector<std::string>> names();

template <typename T>
Codec<T> integer(T lowest, T highest = std::numeric_limits<T>::max()) {
  return {[=](const Value& value) { return static_cast<T>(read_integer(value, lowest, highest)); },
          [](const T& field) { return literal(std::to_string(field)); }};
}

/// `names` go in the order of the enumeration.
template <typename Enum>
Codec<Enum> choice(const std::vector<std::string>& names) {
  return {[=](const Value& value) { return static_cast<Enum>(read_choice(value, names)); },
          [=](const Enum& field) { return literal(names.at(static_cast<size_t>(field))); }};
}

template <typename T>
Codec<std::vector<T>> list(const Codec<T>& codec) {
  return {[=](const Value& value) {
            std::vector<T> fields;
            for (const Value& item : items_of(value)) fields.push_back(codec.read(item));
            return fields;
          },
          [=](const std::vector<T>& fields) {
            Value value{.kind = Value::Kind::kList};
            for (const T& field : fields) value.items.push_back(codec.write(field));
            return value;
          }};
}

/// A map whose keys the user chooses.
template <typename T>
Codec<std::map<std::string, T>> map_of(const Codec<T>& codec) {
  return {[=](const Value& value) {
            require_map(value);
            std::map<std::string, T> fields;
            for (const Value& entry : value.items) fields[entry.key] = codec.read(entry);
            return fields;
          },
          [=](const std::map<std::string, T>& fields) {
            Value value{.kind = Value::Kind::kMap};
            for (const auto& [key, field] : fields) value.items.emplace_back(codec.write(field)).key = key;
            return value;
          }};
}

bool is_auto(const Value& value);

/// Also `auto`, which is a Field{}: an empty optional, or zero.
template <typename Field, typename T>
Codec<Field> or_auto(const Codec<T>& codec) {
  return {[=](const Value& value) {
            try {
              return is_auto(value) ? Field{} : Field(codec.read(value));
            } catch (const BadInput& error) {
              throw BadInput("{}; it may also be auto", error.what());
            }
          },
          [=](const Field& field) {
            const std::optional<T> given = field == Field{} ? std::nullopt : std::optional<T>(field);
            return given ? codec.write(*given) : literal("auto");
          }};
}

}  // namespace cistern::yaml
