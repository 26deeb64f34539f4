// The mean of the groups' AUCs, each weighted by the group's weight, over the groups that have both classes.
//
// A group's examples may be anywhere in the data, so they are kept. Beyond the limit, only the groups whose hash starts
// with enough zero bits are: the fewest that make them fit, which again depends on the examples alone.
#include <algorithm>
#include <vector>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "evaluator/metrics/metric.h"
#include "evaluator/metrics/pairs.h"

namespace cistern::eval {
namespace {

constexpr size_t kMaxKept = size_t{1} << 21;
constexpr int kLevelOfNone = 65;

struct Member {
  uint64_t group = 0;  // Its hash, which no other group has.
  uint64_t scored = 0;

  bool is_kept_at(int level) const { return std::countl_zero(group) >= level; }
  auto operator<=>(const Member&) const = default;  // NOLINT(modernize-use-nullptr): a false finding.
};

class GroupedAuc final : public Metric {
 public:
  explicit GroupedAuc(const MetricOptions& options) : max_kept_(kMaxKept / options.sharers) {}

  void add(const Examples& examples) override {
    constexpr uint64_t kSalt = 0x6761'7563;  // Else the group 0 might be kept at every level.
    for (size_t i = 0; i < examples.outputs.size(); ++i) {
      keep({mix64(examples.groups[i] ^ kSalt),
            Scored(examples.outputs[i], examples.labels[i], examples.weights[i]).bits()});
    }
  }

  void write(wire::MetricState::Builder state) override {
    std::ranges::sort(members_);
    auto out = state.initGroups();
    out.setLevel(level_);
    auto hashes = out.initHashes(members_.size());
    auto entries = out.initEntries(members_.size());
    for (unsigned i = 0; i < members_.size(); ++i) {
      hashes.set(i, members_[i].group);
      entries.set(i, members_[i].scored);
    }
  }

  std::function<void()> prepare_merge(wire::MetricState::Reader state, uint64_t samples) override {
    if (!state.isGroups()) throw Error("the grouped AUC holds no groups");
    const auto in = state.getGroups();
    const auto hashes = in.getHashes();
    const auto entries = in.getEntries();
    const int level = in.getLevel();
    if (level > kLevelOfNone || hashes.size() > max_kept_ || entries.size() != hashes.size() ||
        (level == 0 ? hashes.size() != samples : hashes.size() >= samples)) {
      throw Error("the grouped AUC's sample has an impossible shape");
    }
    std::vector<Member> added(hashes.size());
    for (unsigned i = 0; i < added.size(); ++i) {
      added[i] = {hashes[i], entries[i]};
      if (!(Scored(entries[i]).weight() <= kMaxWeight)) throw Error("the grouped AUC has a weight out of range");
    }
    return [this, level, added = std::move(added)] {
      if (level > level_) thin(level);
      for (const Member& member : added) keep(member);
    };
  }

  Figures results(uint64_t samples) override {
    std::ranges::sort(members_);
    long double sum = 0;
    long double weight = 0;
    for (size_t next = 0; next < members_.size();) {
      const Pairs pairs = rank_group(next);
      if (const auto auc = pairs.auc()) {
        sum += *auc * pairs.weight();
        weight += pairs.weight();
      }
    }
    Figures figures{{"", weight > 0 ? std::optional(static_cast<double>(sum / weight)) : std::nullopt}};
    if (level_ > 0) figures.emplace_back("_share", static_cast<double>(members_.size()) / static_cast<double>(samples));
    return figures;
  }

 private:
  void keep(const Member& member) {
    while (member.is_kept_at(level_) && members_.size() == max_kept_) thin(level_ + 1);
    if (member.is_kept_at(level_)) members_.push_back(member);
  }

  void thin(int level) {
    level_ = level;
    std::erase_if(members_, [level](const Member& member) { return !member.is_kept_at(level); });
  }

  // Moves `next` past the sorted group that starts there.
  Pairs rank_group(size_t& next) const {
    const uint64_t group = members_[next].group;
    const auto is_in_group = [&] { return next < members_.size() && members_[next].group == group; };
    Pairs pairs;
    while (is_in_group()) {
      const uint32_t score = Scored(members_[next].scored).score();
      long double positives = 0;
      long double negatives = 0;
      for (; is_in_group() && Scored(members_[next].scored).score() == score; ++next) {
        const Scored example(members_[next].scored);
        (example.is_positive() ? positives : negatives) += example.weight();
      }
      pairs.add(positives, negatives);
    }
    return pairs;
  }

  const size_t max_kept_;
  int level_ = 0;
  std::vector<Member> members_;
};

}  // namespace

std::unique_ptr<Metric> make_gauc(const MetricOptions& options) { return std::make_unique<GroupedAuc>(options); }

}  // namespace cistern::eval
