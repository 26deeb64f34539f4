#include "evaluator/metrics/metric_set.h"

#include <capnp/message.h>
#include <capnp/serialize-packed.h>
#include <kj/io.h>

#include <array>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "evaluator/metrics/metric.h"

namespace cistern::eval {
namespace {

struct MetricType {
  const char* name;
  std::unique_ptr<Metric> (*make)();
  bool higher_is_better;
};

constexpr std::array kTypes{
    MetricType{"auc", make_auc, true},
    MetricType{"logloss", make_logloss, false},
};

const MetricType& type_named(const std::string& name) {
  std::vector<std::string> known;
  for (const MetricType& type : kTypes) {
    if (name == type.name) return type;
    known.emplace_back(type.name);
  }
  throw BadInput("evaluation.metrics names the unknown metric {}; use any of {}", quote(name), join(known));
}

}  // namespace

double probability(float logit) { return 1 / (1 + std::exp(-static_cast<double>(logit))); }

bool higher_is_better(const std::string& name) { return type_named(name).higher_is_better; }

MetricSet::MetricSet(const std::vector<std::string>& names) : names_(names) {
  for (const std::string& name : names) metrics_.push_back(type_named(name).make());
}

MetricSet::MetricSet(MetricSet&&) noexcept = default;
MetricSet& MetricSet::operator=(MetricSet&&) noexcept = default;
MetricSet::~MetricSet() = default;

void MetricSet::add(std::span<const float> logits, std::span<const float> labels) {
  if (logits.size() != labels.size()) throw Error("cannot score {} logits by {} labels", logits.size(), labels.size());
  for (size_t i = 0; i < logits.size(); ++i) {
    if (!std::isfinite(logits[i])) {
      throw Error("the model scored an example as {}; if training diverged, lower the learning rate", logits[i]);
    }
    if (labels[i] != 0 && labels[i] != 1) throw Error("a label must be 0 or 1, not {}", labels[i]);
  }
  for (const auto& metric : metrics_) metric->add(logits, labels);
  samples_ += logits.size();
}

std::string MetricSet::serialize() const {
  capnp::MallocMessageBuilder message;
  auto root = message.initRoot<wire::MetricStates>();
  root.setSamples(samples_);
  auto states = root.initStates(metrics_.size());
  for (unsigned i = 0; i < states.size(); ++i) {
    states[i].setName(names_[i]);
    metrics_[i]->write(states[i]);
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
      if (samples_ > kMaxSamples || added > kMaxSamples - samples_) throw Error("it counts too many examples");
      if (states.size() != names_.size()) throw Error("it holds {} metrics, not {}", states.size(), names_.size());
      for (unsigned i = 0; i < states.size(); ++i) {
        const auto state = states[i];
        const std::string name = state.getName();
        if (name != names_[i]) throw Error("it holds {} in place of {}", quote(name), quote(names_[i]));
        merges.push_back(metrics_[i]->prepare_merge(state, added));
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

std::vector<std::pair<std::string, std::optional<double>>> MetricSet::results() const {
  std::vector<std::pair<std::string, std::optional<double>>> values;
  values.reserve(names_.size());
  for (size_t i = 0; i < names_.size(); ++i) values.emplace_back(names_[i], metrics_[i]->result(samples_));
  return values;
}

}  // namespace cistern::eval
