#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/job/codecs.h"
#include "common/job/document.h"

namespace cistern::yaml {

/// Ties the keys of one map to fields. Each call reads its key, if that is given and not null, and then records the
/// field's value. So one description parses a map, prints it (when nothing is given) and tells which keys are known.
class Section {
 public:
  /// `given` is a map or null, and outlives this.
  explicit Section(const Value& given);

  template <typename T>
  void key(const std::string& name, T& field, const Codec<T>& codec) {
    if (given_.has(name)) field = codec.read(given_.place_of(name));
    record(name, codec.write(field));
  }

  void section(const std::string& name, const std::function<void(Section&)>& describe);

  const Value& given() const { return given_; }
  /// Every key described so far, with its value.
  Value& filled() { return filled_; }

 private:
  void record(const std::string& name, Value value);

  const Value& given_;
  Value filled_{.kind = Value::Kind::kMap};
};

/// Throws BadInput for the first key of `given`, at any depth, that `filled` lacks. The message names the nearest key
/// of the same map, or a nearer one among `dotted_keys`.
void refuse_unknown_keys(const Value& given, const Value& filled, const std::vector<std::string>& dotted_keys);

}  // namespace cistern::yaml
