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
    const auto load = std::make_shared<Load>(Load{.pin_epoch = pin == nullptr ? 0 : pin->epoch});
    for (; next != missing.end() && load->ids.size() < kKeysPerBatch && load->floats < kFloatsPerBatch; ++next) {
      load->ids.push_back(*next);
      load->floats += memory_.tables[next->table].row_floats;
    }
    floats_waiting_ += load->floats;
    running_.insert(++last_ticket_);
    readers_.post([this, load, view] { load->found = database_.read(view, load->ids); },
                  [this, load, ticket = last_ticket_](const std::string& error) {
                    running_.erase(ticket);
                    floats_waiting_ -= load->floats;
                    finish(*load, error);
                  });
  }
  return last_ticket_;
}

void Loader::finish(const Load& load, const std::string& error) {
  constexpr size_t kLookAhead = 8;
  Pin* pin = nullptr;
  if (load.pin_epoch != 0) {
    const auto found = std::ranges::find(memory_.pins, load.pin_epoch, &Pin::epoch);
    if (found == memory_.pins.end()) return;
    pin = &*found;
  }
  if (!error.empty()) {
    error_ = error;
    for (const RowId& id : load.ids) memory_.partition_of(id.shard).cancel(id, pin);
    return;
  }

  size_t next = 0;
  for (size_t index = 0; index < load.ids.size(); ++index) {
    if (pin == nullptr && index + kLookAhead < load.ids.size()) {
      const RowId& coming = load.ids[index + kLookAhead];
      __builtin_prefetch(memory_.partition_of(coming.shard).rows().guess(coming));
    }
    const RowId& id = load.ids[index];
    const bool exists = next < load.found.size() && load.found.id(next) == id;
    const Record record = exists ? decode_record(id, load.found.value(next++)) : Record{};
    memory_.partition_of(id.shard).install(id, exists ? &record : nullptr, pin);
  }
}

}  // namespace cistern::ps
