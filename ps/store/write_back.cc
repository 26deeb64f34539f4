#include "ps/store/write_back.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/priority.h"

namespace cistern::ps {

void WriteBack::request(const Pin& pin) {
  if (pin.epoch <= memory_.disk_epoch) return;
  wanted_ = std::max(wanted_, pin.epoch);
  failure_.clear();
  advance();
}

void WriteBack::request_next() {
  const auto waiting =
      std::ranges::find_if(memory_.pins, [&](const Pin& pin) { return pin.epoch > memory_.disk_epoch; });
  request(waiting != memory_.pins.end() ? *waiting : memory_.add_pin(Pin::Keeps::kUnwritten));
}

void WriteBack::release(Pin& pin) {
  if (&pin == current_ || (busy() && pin.epoch == wanted_)) {
    pin.keeps = Pin::Keeps::kUnwritten;
    return;
  }
  if (auto ended = written_.extract(pin.epoch)) discard(std::move(ended.mapped()));
  memory_.remove_pin(pin);
}

// Releasing a view waits for RocksDB's lock, and a capture may hold the last links to files, which take long to delete.
void WriteBack::discard(Written written) {
  writer_.post([ended = std::move(written)] {}, [](const std::string&) {});
}

void WriteBack::advance() {
  constexpr size_t kMaxBatchesInFlight = 4;
  if (current_ == nullptr) {
    if (!busy()) return;
    current_ = &*std::ranges::find_if(memory_.pins, [&](const Pin& pin) { return pin.epoch > memory_.disk_epoch; });
    begun_ = current_->epoch;
    gathered_all_ = false;
  }
  // Requests wait while rows are gathered. There is no hurry unless memory needs the room.
  for (int64_t effort = memory_.complete ? Memory::kEffortPerTurn / 8 : Memory::kEffortPerTurn;
       effort > 0 && !gathered_all_ && batches_in_flight_ < kMaxBatchesInFlight;) {
    const auto batch = std::make_shared<RecordBatch>();
    batch->reserve();
    gathered_all_ = writer_failed_ || memory_.gather(*current_, *batch, effort);
    send(batch, gathered_all_);
  }
}

std::vector<ShardId> WriteBack::outdated_shards() const {
  std::vector<ShardId> shards;
  for (ShardId shard = 0; shard < memory_.shard_count; ++shard) {
    if (memory_.is_outdated(shard, memory_.disk_epoch) && !memory_.is_outdated(shard, current_->epoch))
      shards.push_back(shard);
  }
  return shards;
}

// After an error the writer skips the batches that are left, and reports it with the last.
void WriteBack::send(const std::shared_ptr<RecordBatch>& batch, bool last) {
  const auto written = std::make_shared<Written>();
  const bool has_readers = current_->keeps == Pin::Keeps::kAll;
  const std::vector<ShardId> outdated = last ? outdated_shards() : std::vector<ShardId>();
  const auto write = [=, this] {
    give_way_to_requests();
    try {
      if (!writer_failed_) database_.append(*batch);
      if (!writer_failed_ && last) database_.erase(outdated);
      if (!writer_failed_ && last) written->view = database_.commit();
      if (!writer_failed_ && last && has_readers) written->capture = database_.capture();
    } catch (const std::exception& error) {
      writer_error_ = error.what();
      writer_failed_ = true;
      database_.abandon();
    }
    if (last) written->error = std::exchange(writer_error_, {});
  };
  ++batches_in_flight_;
  rows_written_ += batch->size();
  writer_.post(write, [=, this](const std::string&) {
    --batches_in_flight_;
    if (last) finish(std::move(*written));
  });
}

void WriteBack::finish(Written written) {
  Pin& pin = *std::exchange(current_, nullptr);
  writer_failed_ = false;
  if (!written.view) {
    failure_ = written.error;
    wanted_ = 0;
    pin.gathered = 0;
    std::erase_if(memory_.pins, [](const Pin& other) { return other.keeps == Pin::Keeps::kUnwritten; });
    return;
  }
  memory_.disk_epoch = pin.epoch;
  discard({std::exchange(latest_, written.view)});
  allow_expiry(memory_.pins.front());
  if (pin.keeps == Pin::Keeps::kUnwritten) {
    discard(std::move(written));
    return memory_.remove_pin(pin);
  }
  written_[pin.epoch] = std::move(written);
}

// Compaction does not respect snapshots, so it may drop only what had expired at the oldest pin.
void WriteBack::allow_expiry(const Pin& oldest) {
  std::vector<uint64_t> horizons;
  for (TableId table = 0; table < memory_.tables.size(); ++table) {
    const Expiry& expiry = memory_.tables[table].expiry;
    if (!expiry) continue;
    horizons.resize((table + size_t{1}) * memory_.shard_count);
    for (const ShardId shard : memory_.shards()) {
      if (memory_.is_outdated(shard, oldest.epoch)) continue;
      horizons[size_t{table} * memory_.shard_count + shard] = expiry.horizon(oldest.census.at(table, shard).steps);
    }
  }
  if (!horizons.empty()) database_.expire(std::move(horizons));
}

const WriteBack::Written* WriteBack::written(const Pin& pin) const {
  const auto found = written_.find(pin.epoch);
  return found == written_.end() ? nullptr : &found->second;
}

const View& WriteBack::view(const Pin* pin) const {
  const Written* reached = pin == nullptr ? nullptr : written(*pin);
  return reached == nullptr ? latest_ : reached->view;
}

}  // namespace cistern::ps
