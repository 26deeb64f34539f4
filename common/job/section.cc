#include "common/job/section.h"

#include <map>

#include "common/base/text.h"

namespace cistern::yaml {
namespace {

[[noreturn]] void refuse(const Value& entry, const Value& parent, const Value& filled,
                         const std::vector<std::string>& dotted_keys) {
  const std::string prefix = parent.path.empty() ? "" : parent.path + ".";
  std::vector<std::string> local;
  std::map<std::string, std::string> dotted_by_name;
  for (const Value& known : filled.items) {
    local.push_back(known.key);
    dotted_by_name.emplace(known.key, prefix + known.key);
  }
  std::vector<std::string> candidates = local;
  for (const std::string& dotted : dotted_keys) {
    const std::string name = dotted.substr(dotted.rfind('.') + 1);
    if (dotted_by_name.emplace(name, dotted).second) candidates.push_back(name);
  }
  const size_t dot = entry.key.rfind('.');
  const std::string best = dotted_by_name[nearest(entry.key.substr(dot + 1), candidates)];
  std::string advice = "the nearest known key is " + quote(best);
  if (dot != std::string::npos) {
    advice += ", and in a file you must nest the parts of a dotted key";
  } else if (std::ranges::count(dotted_keys, entry.path) > 0) {
    advice = "it belongs to another type";
  }
  throw BadInput("{}: unknown key {}; {}. {} takes {}", entry.origin, quote(entry.path), advice,
                 parent.path.empty() ? "A job" : quote(parent.path), join(local));
}

}  // namespace

Section::Section(const Value& given) : given_(given) { require_map(given); }

void Section::section(const std::string& name, const std::function<void(Section&)>& describe) {
  const Value absent;
  Section inner(given_.has(name) ? given_.place_of(name) : absent);
  describe(inner);
  record(name, std::move(inner.filled_));
}

void Section::record(const std::string& name, Value value) {
  value.key = name;
  filled_.items.push_back(std::move(value));
}

void refuse_unknown_keys(const Value& given, const Value& filled, const std::vector<std::string>& dotted_keys) {
  if (given.kind != Value::Kind::kMap) return;
  for (const Value& entry : given.items) {
    const Value* known = filled.find(entry.key);
    if (known == nullptr) refuse(entry, given, filled, dotted_keys);
    if (known->kind == Value::Kind::kMap) refuse_unknown_keys(entry, *known, dotted_keys);
  }
}

}  // namespace cistern::yaml
