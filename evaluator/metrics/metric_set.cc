#include "evaluator/metrics/metric_set.h"

#include <capnp/message.h>
#include <capnp/serialize-packed.h>
#include <kj/io.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "evaluator/metrics/metric.h"

namespace cistern::eval {

// One line for each metric: its name in a job file, which way is better, and what it needs. A file beside this one
// defines make_NAME.
#define CISTERN_METRIC_TYPES(TYPE)      \
  TYPE(auc, kHigher, kClasses)          \
  TYPE(logloss, kLower, kClasses)       \
  TYPE(accuracy, kHigher, kClasses)     \
  TYPE(rmse, kLower, kNothing)          \
  TYPE(calibration, kNeither, kNothing) \
  TYPE(gauc, kHigher, kClassesAndGroups)

#define CISTERN_DECLARE(name, better, needs) MetricFactory make_##name;
#define CISTERN_ENTRY(name, better, needs) MetricType{#name, make_##name, Better::better, Needs::needs},

CISTERN_METRIC_TYPES(CISTERN_DECLARE)

namespace {

enum class Better { kHigher, kLower, kNeither };
enum class Needs { kNothing, kClasses, kClassesAndGroups };

struct MetricType {
  const char* name;
  MetricFactory* make;
  Better better;
  Needs needs;
};

constexpr std::array kTypes{CISTERN_METRIC_TYPES(CISTERN_ENTRY)};

const MetricType& type_named(const std::string& name) {
  std::vector<std::string> known;
  for (const MetricType& type : kTypes) {
    if (name == type.name) return type;
    known.emplace_back(type.name);
  }
  throw BadInput("evaluation.metrics names the unknown metric {}; use any of {}", quote(name), join(known));
}

std::span<const float> column_of(std::span<const float> rows, size_t column, size_t columns, std::vector<float>& copy) {
  if (columns == 1) return rows;
  copy.resize(rows.size() / columns);
  for (size_t row = 0; row < copy.size(); ++row) copy[row] = rows[row * columns + column];
  return copy;
}

}  // namespace

double prediction(float output, LabelKind kind) {
  return kind == LabelKind::kRegression ? output : 1 / (1 + std::exp(-static_cast<double>(output)));
}

MetricSet::MetricSet(const std::vector<std::string>& metrics, const std::vector<LabelColumn>& labels)
    : labels_(labels) {
  for (const std::string& metric : metrics) {
    const MetricType& type = type_named(metric);
    const auto suits = [&](const LabelColumn& label) {
      return type.needs == Needs::kNothing || label.kind == LabelKind::kBinary;
    };
    const size_t sharers = std::ranges::count_if(labels, suits);
    if (sharers == 0) {
      throw BadInput("evaluation.metrics names {}, which needs a label with two classes; for a regression, use rmse",
                     quote(metric));
    }
    needs_groups_ = needs_groups_ || type.needs == Needs::kClassesAndGroups;
    for (size_t label = 0; label < labels.size(); ++label) {
      if (!suits(labels[label])) continue;
      const std::string name = labels.size() == 1 ? metric : fmt::format("{}/{}", labels[label].name, metric);
      entries_.push_back({name, label, type.make({labels[label].kind, sharers})});
      if (goal_.figure.empty() && type.better != Better::kNeither) goal_ = {name, type.better == Better::kHigher};
    }
  }
}

MetricSet::MetricSet(MetricSet&&) noexcept = default;
MetricSet& MetricSet::operator=(MetricSet&&) noexcept = default;
MetricSet::~MetricSet() = default;

void MetricSet::check(const Examples& examples, size_t rows) const {
  const auto& [outputs, labels, weights, groups] = examples;
  if (outputs.size() != rows * labels_.size() || labels.size() != outputs.size() ||
      (!weights.empty() && weights.size() != rows) || (needs_groups_ && groups.size() != rows)) {
    throw BadInput("cannot score {} outputs by {} labels, {} weights and {} groups", outputs.size(), labels.size(),
                   weights.size(), groups.size());
  }
  if (rows > kMaxSamples - samples_) throw BadInput("an evaluation set may have at most {} examples", kMaxSamples);
  for (size_t column = 0; column < labels_.size(); ++column) {
    const bool binary = labels_[column].kind == LabelKind::kBinary;
    for (size_t i = column; i < outputs.size(); i += labels_.size()) {
      if (!std::isfinite(outputs[i])) throw Error("the model scored an example as {}", outputs[i]);
      if (binary ? labels[i] * (labels[i] - 1) != 0 : !std::isfinite(labels[i])) {
        throw BadInput("the label {} must be {}, not {}", quote(labels_[column].name), binary ? "0 or 1" : "finite",
                       labels[i]);
      }
    }
  }
  for (const float weight : weights) {
    if (weight >= 0 && weight <= kMaxWeight) continue;
    throw BadInput("a weight in the evaluation data is {}, not between 0 and {:.2g}; scale the column of data.weight",
                   weight, kMaxWeight);
  }
}

void MetricSet::add(const Examples& examples) {
  const size_t columns = labels_.size();
  const size_t rows = examples.outputs.size() / columns;
  check(examples, rows);
  if (examples.weights.empty()) ones_.resize(rows, 1);
  for (const Entry& entry : entries_) {
    entry.metric->add({column_of(examples.outputs, entry.label, columns, column_outputs_),
                       column_of(examples.labels, entry.label, columns, column_labels_),
                       examples.weights.empty() ? std::span<const float>(ones_) : examples.weights, examples.groups});
  }
  samples_ += rows;
}

std::string MetricSet::serialize() const {
  capnp::MallocMessageBuilder message;
  auto root = message.initRoot<wire::MetricStates>();
  root.setSamples(samples_);
  auto states = root.initStates(entries_.size());
  for (unsigned i = 0; i < states.size(); ++i) {
    states[i].setName(entries_[i].name);
    entries_[i].metric->write(states[i]);
  }
  kj::VectorOutputStream stream;
  capnp::writePackedMessage(stream, message);
  const auto bytes = stream.getArray().asChars();
  return {bytes.begin(), bytes.size()};
}

void MetricSet::merge(std::string_view serialized) {
  std::vector<std::function<void()>> merges;
  uint64_t added = 0;
  try {
    kj::ArrayInputStream stream(kj::arrayPtr(serialized.data(), serialized.size()).asBytes());
    {
      capnp::PackedMessageReader message(stream, {.traversalLimitInWords = kMaxMetricStateBytes / sizeof(capnp::word)});
      const auto root = message.getRoot<wire::MetricStates>();
      const auto states = root.getStates();
      added = root.getSamples();
      if (added > kMaxSamples - samples_) throw Error("it counts too many examples");
      if (states.size() != entries_.size()) throw Error("it holds {} metrics, not {}", states.size(), entries_.size());
      for (unsigned i = 0; i < states.size(); ++i) {
        const auto state = states[i];
        const std::string name = state.getName();
        if (name != entries_[i].name) throw Error("it holds {} in place of {}", quote(name), quote(entries_[i].name));
        merges.push_back(entries_[i].metric->prepare_merge(state, added));
      }
    }  // The reader takes its last segments from the stream as late as its destruction.
    if (stream.tryGetReadBuffer().size() > 0) throw Error("bytes follow its end");
  } catch (const kj::Exception& error) {
    throw Error("cannot merge a metric state: {}", error.getDescription().cStr());
  } catch (const Error& error) {
    throw Error("cannot merge a metric state: {}", error.what());
  }
  for (const auto& apply : merges) apply();
  samples_ += added;
}

Figures MetricSet::results() const {
  Figures figures;
  for (const Entry& entry : entries_) {
    for (const auto& [suffix, value] : entry.metric->results(samples_))
      figures.emplace_back(entry.name + suffix, value);
  }
  return figures;
}

}  // namespace cistern::eval
