#include "ps/server/holdings.h"

#include "common/base/error.h"
#include "common/base/log.h"

namespace cistern::ps {

using Verdict = Ledger::Verdict;

Holdings::Holdings(StoreOptions options, const View& view) : shards_(options.shards), store_(std::move(options)) {
  declare(view);
  if (!view.restore_from.empty()) store_.restore(view.restore_from, view.restore_progress);
  read_clock();
}

void Holdings::declare(const View& view) {
  while (store_.tables().size() < view.tables.size()) store_.declare(view.tables[store_.tables().size()]);
}

Verdict Holdings::judge(const PushRequest& push) {
  Verdict overall = Verdict::kRepeat;
  for (const ShardId shard : shards_) {
    const Verdict verdict = store_.ledger(shard).judge(push.split, push.first, push.last);
    if (verdict == Verdict::kEarly || verdict == Verdict::kOverlap) return verdict;
    if (verdict == Verdict::kNext) overall = verdict;
  }
  return overall;
}

void Holdings::apply(const PushRequest& push, uint64_t staleness) {
  std::vector<ShardId> lacking;
  for (const ShardId shard : shards_) {
    if (store_.ledger(shard).judge(push.split, push.first, push.last) == Verdict::kNext) lacking.push_back(shard);
  }
  for (const PushRequest::Part& part : push.parts) {
    if (push.is_skip()) break;
    store_.apply({.keys = part.rows.list(),
                  .gradients = part.gradients.as<const float>(),
                  .steps = static_cast<uint32_t>(push.tally.batches),
                  .staleness = staleness,
                  .rate = push.rate},
                 lacking);
  }
  for (const ShardId shard : lacking) store_.ledger(shard).record(push.split, push.tally);
  read_clock();
}

void Holdings::apply(const Round& round) {
  Tally pushed;
  for (const auto& [lane, push] : round.pushes()) pushed += push.tally;
  round.average(store_.tables(), mean_);
  store_.apply({.keys = {mean_.segments, mean_.keys},
                .gradients = mean_.gradients,
                .steps = static_cast<uint32_t>(pushed.batches),
                .rate = round.pushes().begin()->second.rate},
               shards_);
  for (const ShardId shard : shards_) {
    Ledger& ledger = store_.ledger(shard);
    for (const auto& [lane, push] : round.pushes()) ledger.record(push.split, push.tally);
    ++ledger.rounds;
  }
  read_clock();
}

void Holdings::follow(const ServerOrders& orders) {
  for (const ShardId shard : shards_) store_.ledger(shard).close(orders.closed);
  for (auto& [snapshot, pin] : pins_) pin.wanted = false;
  for (const ServerOrders::Pin& order : orders.pins) {
    if (const auto held = pins_.find(order.snapshot); held != pins_.end()) held->second.wanted = true;
  }
  release_unwanted();
  for (const ServerOrders::Pin& order : orders.pins) {
    if (order.snapshot > last_pin_) {
      store_.pin(order.snapshot);
      pins_[order.snapshot].progress = progress();
      last_pin_ = order.snapshot;
    }
    pins_.at(order.snapshot).checkpoint_part = order.checkpoint_part;
  }
}

bool Holdings::advance() {
  const auto outcome = store_.poll();
  if (outcome) {
    if (!outcome->error.empty()) throw Error("cannot write a checkpoint: {}", outcome->error);
    pins_.at(outcome->snapshot).written = true;
    writing_.reset();
    release_unwanted();
  }
  for (const auto& [snapshot, pin] : pins_) {
    if (writing_ || pin.written || pin.checkpoint_part.empty()) continue;
    store_.start_checkpoint(snapshot, pin.checkpoint_part);
    writing_ = snapshot;
  }
  return outcome.has_value();
}

void Holdings::describe(ServerReport& report) {
  report.progress = progress();
  for (const auto& [snapshot, pin] : pins_) report.pins.push_back({snapshot, pin.progress, pin.written});
  const StoreStats stats = store_.stats();
  report.memory_bytes = stats.memory_bytes;
  report.disk_bytes = stats.disk_bytes;
  report.hit_rate = stats.hit_rate();
  for (size_t id = 0; id < stats.tables.size(); ++id) {
    const TableSpec& table = store_.tables()[id];
    if (!table.is_dense()) report.rows += stats.tables[id].rows;
    const bool learns = table.optimizer.type != "average" && table.optimizer.type != "frozen";
    if (table.is_dense() && learns) report.rate = stats.tables[id].rate;
  }
}

Ledger Holdings::progress() {
  std::vector<const Ledger*> ledgers;
  ledgers.reserve(shards_.size());
  for (const ShardId shard : shards_) ledgers.push_back(&store_.ledger(shard));
  return common_progress(ledgers);
}

void Holdings::read_clock() {
  clock_ = kNever;
  for (const ShardId shard : shards_) clock_ = std::min(clock_, store_.ledger(shard).total().batches);
}

void Holdings::release_unwanted() {
  std::erase_if(pins_, [this](const auto& entry) {
    if (entry.second.wanted || entry.first == writing_) return false;
    store_.release(entry.first);
    return true;
  });
}

}  // namespace cistern::ps
