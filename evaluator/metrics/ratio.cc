#include "evaluator/metrics/ratio.h"

#include "common/base/error.h"
#include "evaluator/metrics/exact_sum.h"

namespace cistern::eval {
namespace {

void write_sum(const ExactSum& sum, capnp::List<int64_t>::Builder out) {
  const ExactSum::Digits digits = sum.digits();
  for (unsigned i = 0; i < digits.size(); ++i) out.set(i, digits[i]);
}

ExactSum::Digits read_sum(capnp::List<int64_t>::Reader in) {
  ExactSum::Digits digits{};
  if (in.size() != digits.size()) throw Error("a sum has {} digits, not {}", in.size(), digits.size());
  for (unsigned i = 0; i < digits.size(); ++i) {
    digits[i] = in[i];
    if (digits[i] < -1 || digits[i] > UINT32_MAX) throw Error("a sum has a digit out of range");
  }
  return digits;
}

class Ratio final : public Metric {
 public:
  Ratio(const MetricOptions& options, TermsOf terms_of, Finish finish)
      : kind_(options.kind), terms_of_(terms_of), finish_(finish) {}

  void add(const Examples& examples) override {
    for (size_t i = 0; i < examples.outputs.size(); ++i) {
      const Terms terms = terms_of_(examples.outputs[i], examples.labels[i], kind_);
      numerator_.add(examples.weights[i] * terms.numerator);
      denominator_.add(examples.weights[i] * terms.denominator);
    }
  }

  void write(wire::MetricState::Builder out) override {
    auto ratio = out.initRatio();
    write_sum(numerator_, ratio.initNumerator(ExactSum::Digits().size()));
    write_sum(denominator_, ratio.initDenominator(ExactSum::Digits().size()));
  }

  std::function<void()> prepare_merge(wire::MetricState::Reader in, uint64_t /*samples*/) override {
    if (!in.isRatio()) throw Error("a ratio holds no sums");
    const auto ratio = in.getRatio();
    return [this, numerator = read_sum(ratio.getNumerator()), denominator = read_sum(ratio.getDenominator())] {
      numerator_.add(numerator);
      denominator_.add(denominator);
    };
  }

  Figures results(uint64_t /*samples*/) override {
    const double denominator = denominator_.value();
    if (denominator == 0) return {{"", std::nullopt}};
    const double ratio = numerator_.value() / denominator;
    return {{"", finish_ == nullptr ? ratio : finish_(ratio)}};
  }

 private:
  const LabelKind kind_;
  const TermsOf terms_of_;
  const Finish finish_;
  ExactSum numerator_;
  ExactSum denominator_;
};

}  // namespace

std::unique_ptr<Metric> make_ratio(const MetricOptions& options, TermsOf terms_of, Finish finish) {
  return std::make_unique<Ratio>(options, terms_of, finish);
}

}  // namespace cistern::eval
