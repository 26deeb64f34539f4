#include "ps/coordinator/lease_book.h"

#include <algorithm>
#include <numeric>

#include "common/base/random.h"

namespace cistern::ps {

LeaseBook::LeaseBook(const Charter& charter)
    : charter_(charter), progress_(charter.progress.value_or(Ledger())), closed_(progress_.closed) {
  next_round_ = progress_.rounds;
  for (const auto& [split, tally] : progress_.open) {
    if (split >= kFirstStream) close_stream(split);
  }
  if (charter.purpose != Charter::Purpose::kTrain) return;

  uint64_t per_epoch = 0;
  for (size_t place = 0; place < charter.train_splits.size(); ++place) per_epoch += batches_at(place);
  const TrainConfig& train = charter.train;
  total_steps_ = train.epochs == 0 || train.epochs > kNever / per_epoch ? kNever : train.epochs * per_epoch;
  if (train.max_steps != 0) total_steps_ = std::min(total_steps_, train.max_steps);
  unplanned_steps_ = total_steps_ - std::min(total_steps_, progress_.total().batches);
  // Begin with the wave that holds the first open split.
  if (closed_.contains(0)) next_split_ = closed_.intervals().front().end / train.sync_width * train.sync_width;
}

void LeaseBook::observe(const Ledger& progress) {
  progress_ = progress;
  std::erase_if(work_, [this](const auto& entry) {
    const auto& [split, work] = entry;
    if (progress_.position(split) < work.lease.end) return false;
    if (work.lease.end == batches_at(work.place)) closed_.insert(split);
    return true;
  });
}

void LeaseBook::grant(uint64_t trainer, uint64_t lease_seen) {
  const auto unseen = [&](const auto& entry) {
    return entry.second.holder == trainer && entry.second.lease.number > lease_seen;
  };
  if (std::any_of(work_.begin(), work_.end(), unseen)) return;
  const auto is_free = [](const auto& entry) { return entry.second.holder == kNobody; };
  if (std::none_of(work_.begin(), work_.end(), is_free)) plan_one();
  const auto free = std::find_if(work_.begin(), work_.end(), is_free);
  if (free != work_.end()) assign(free->second, trainer);
}

void LeaseBook::spread(std::span<const uint64_t> trainers) {
  if (trainers.empty()) return;
  const uint32_t width = charter_.train.sync_width;
  const auto waves = [&] {
    return work_.empty() ? 0 : work_.rbegin()->first / width - work_.begin()->first / width + 1;
  };
  while (unplanned_steps_ > 0 && waves() < 2) plan_wave();

  for (auto& [split, work] : work_) {
    if (work.holder != kNobody) continue;
    // Lanes of one wave run side by side, so they count first.
    std::map<uint64_t, std::pair<size_t, size_t>> loads;
    for (const auto& [other, held] : work_) {
      loads[held.holder].first += other / width == split / width ? 1 : 0;
      ++loads[held.holder].second;
    }
    const auto less_loaded = [&](uint64_t left, uint64_t right) { return loads[left] < loads[right]; };
    assign(work, *std::min_element(trainers.begin(), trainers.end(), less_loaded));
  }
}

void LeaseBook::release(uint64_t trainer, uint64_t lease) {
  for (auto& [split, work] : work_) {
    if (work.holder == trainer && work.lease.number == lease) work.holder = kNobody;
  }
}

void LeaseBook::release_all(uint64_t trainer) {
  for (auto& [split, work] : work_) {
    if (work.holder == trainer) work.holder = kNobody;
  }
}

std::vector<Lease> LeaseBook::leases_of(uint64_t trainer, uint64_t lease_seen) const {
  std::vector<Lease> leases;
  for (const auto& [split, work] : work_) {
    if (work.holder != trainer) continue;
    leases.push_back(work.lease);
    if (work.lease.number > lease_seen) leases.back().data = charter_.train_splits[work.place];
  }
  std::sort(leases.begin(), leases.end(),
            [](const Lease& left, const Lease& right) { return left.number < right.number; });
  return leases;
}

uint64_t LeaseBook::batches_at(size_t place) const {
  return divide_up(charter_.train_splits[place].rows, charter_.train.batch_size);
}

LeaseBook::Work LeaseBook::next_split() {
  const SplitId split = next_split_++;
  const size_t count = charter_.train_splits.size();
  const uint64_t epoch = split / count;
  if (epoch != order_epoch_) {
    order_epoch_ = epoch;
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
    if (charter_.shuffle) Random(hash_combine(charter_.train.seed, epoch)).shuffle(std::span(order_));
  }
  Work work{{.split = split}, order_[split % count]};
  const bool past_the_end = charter_.train.epochs != 0 && epoch >= charter_.train.epochs;
  if (past_the_end || closed_.contains(split)) return work;
  work.lease.first = progress_.position(split);
  work.lease.end = batches_at(work.place);
  if (work.lease.first == work.lease.end) closed_.insert(split);
  return work;
}

void LeaseBook::plan_one() {
  while (unplanned_steps_ > 0) {
    Work work = next_split();
    const uint64_t steps = std::min(work.lease.end - work.lease.first, unplanned_steps_);
    if (steps == 0) continue;
    work.lease.end = work.lease.first + steps;
    unplanned_steps_ -= steps;
    work_[work.lease.split] = work;
    return;
  }
}

void LeaseBook::plan_wave() {
  std::vector<Work> lanes(charter_.train.sync_width);
  for (Work& lane : lanes) lane = next_split();

  // The budget of steps is spent in the order of training: round after round, lane after lane.
  std::vector<uint64_t> lane_ends(lanes.size(), next_round_);
  for (bool spent = true; spent;) {
    spent = false;
    for (size_t lane = 0; lane < lanes.size() && unplanned_steps_ > 0; ++lane) {
      if (lane_ends[lane] - next_round_ == lanes[lane].lease.end - lanes[lane].lease.first) continue;
      ++lane_ends[lane];
      --unplanned_steps_;
      spent = true;
    }
  }
  for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
    Lease& lease = lanes[lane].lease;
    lease.end = lease.first + (lane_ends[lane] - next_round_);
    lease.lane = lane;
    lease.first_round = next_round_;
    lease.lane_ends = lane_ends;
    if (lease.end > lease.first) work_[lease.split] = lanes[lane];
  }
  next_round_ = *std::max_element(lane_ends.begin(), lane_ends.end());
}

void LeaseBook::assign(Work& work, uint64_t trainer) {
  const uint64_t position = std::max(work.lease.first, progress_.position(work.lease.split));
  work.lease.first_round += position - work.lease.first;
  work.lease.first = position;
  work.lease.number = ++leases_;
  work.holder = trainer;
}

}  // namespace cistern::ps
