#include "ps/store/loader.h"

#include <algorithm>

namespace cistern::ps {

Ticket Loader::fetch(const KeyList& keys, Pin* pin, const View& view) {
  constexpr size_t kKeysPerBatch = 1024;
  constexpr size_t kFloatsPerBatch = 256 * 1024;
  std::vector<RowId> missing;
  if (!memory_.reserve(keys, pin, missing)) return 0;
  if (pin == nullptr) keys_missed_ += missing.size();

  for (auto next = missing.begin(); next != missing.end();) {
    const auto load = std::make_shared<Load>(Load{.disk_epoch = memory_.disk_epoch,
                                                  .pin_epoch = pin == nullptr ? 0 : pin->epoch,
                                                  .view = view,
                                                  .ticket = ++last_ticket_});
    for (; next != missing.end() && load->ids.size() < kKeysPerBatch && load->floats < kFloatsPerBatch; ++next) {
      load->ids.push_back(*next);
      load->floats += memory_.tables[next->table].row_floats;
    }
    floats_waiting_ += load->floats;
    running_.insert(load->ticket);
    queued_.push_back(load);
  }
  start_queued();
  return last_ticket_;
}

// What has been read is a second copy until the store's thread takes it in, so the readers may not run far ahead.
void Loader::start_queued() {
  constexpr uint64_t kMaxFloatsStarted = 8 * kMiB / sizeof(float);
  for (; !queued_.empty() && floats_started_ < kMaxFloatsStarted; queued_.pop_front()) {
    const std::shared_ptr<Load> load = queued_.front();
    floats_started_ += load->floats;
    readers_.post([this, load] { load->found = database_.read(std::exchange(load->view, {}), load->ids); },
                  [this, load](const std::string& error) {
                    running_.erase(load->ticket);
                    floats_waiting_ -= load->floats;
                    floats_started_ -= load->floats;
                    start_queued();
                    finish(*load, error);
                  });
  }
}

void Loader::finish(const Load& load, const std::string& error) {
  constexpr size_t kLookAhead = 8;
  Pin* pin = nullptr;
  if (load.pin_epoch != 0) {
    const auto found = std::ranges::find(memory_.pins, load.pin_epoch, &Pin::epoch);
    if (found == memory_.pins.end()) return;
    pin = &*found;
  }
  if (!error.empty()) error_ = error;

  const auto is_wanted = [&](const RowId& id) {
    return memory_.holds(id.shard) && !memory_.tables[id.table].spec.is_dropped() &&
           !memory_.is_outdated(id.shard, load.disk_epoch);
  };
  size_t next = 0;
  for (size_t index = 0; index < load.ids.size(); ++index) {
    const RowId& coming = load.ids[std::min(index + kLookAhead, load.ids.size() - 1)];
    if (is_wanted(coming)) __builtin_prefetch(memory_.partition_of(coming.shard).rows().guess(coming));
    const RowId& id = load.ids[index];
    const bool exists = next < load.found.size() && load.found.id(next) == id;
    const Record record = exists ? decode_record(id, load.found.value(next++)) : Record{};
    if (!is_wanted(id)) continue;
    if (error.empty()) {
      memory_.partition_of(id.shard).install(id, exists ? &record : nullptr, pin);
    } else {
      memory_.partition_of(id.shard).cancel(id, pin);
    }
  }
}

}  // namespace cistern::ps
