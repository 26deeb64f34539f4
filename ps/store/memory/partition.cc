#include "ps/store/memory/partition.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace cistern::ps {
namespace {

constexpr size_t kLead = 16;  // Keys.
// Page walks overlap only between prefetches that stand together, and part of a longer burst is dropped.
constexpr size_t kGroup = 8;
static_assert(kLead % kGroup == 0);
constexpr size_t kChunk = 1024;
constexpr size_t kPadding = kLead + kGroup;
constexpr size_t kCacheLine = 64;
// The processor foresees a request's floats, but not across a page, nor while its queue is full of rows.
constexpr size_t kFloatsAhead = 256;

// No row has its id, since there are fewer shards.
constexpr Row kNoRow{.id = {.shard = UINT16_MAX}};
static_assert(kMaxShards <= UINT16_MAX);

template <size_t kCount, typename T>
[[gnu::always_inline]] inline void prefetch_each(const T* const* addresses) {
#pragma GCC unroll 16
  for (size_t at = 0; at < kCount; ++at) __builtin_prefetch(addresses[at]);
}

/// The first cache lines of rows with so many floats, three at most. The processor foresees the others.
class RowLines {
 public:
  explicit RowLines(size_t floats = kMaxRowFloats)
      : second_(std::min(kCacheLine, last_byte(floats))), third_(std::min(2 * kCacheLine, last_byte(floats))) {}

  [[gnu::always_inline]] void prefetch(const Row* row) const {
    if (row == nullptr) return;
    __builtin_prefetch(row);
    prefetch_later(row);
  }
  [[gnu::always_inline]] void prefetch_later(const Row* row) const {
    __builtin_prefetch(reinterpret_cast<const char*>(row) + second_);
    __builtin_prefetch(reinterpret_cast<const char*>(row) + third_);
  }

 private:
  static size_t last_byte(size_t floats) { return sizeof(Row) + sizeof(float) * floats - 1; }

  size_t second_, third_;
};

uint64_t place_of(const RowId& id) { return uint64_t{id.shard} << 32 | id.tag; }

void copy_weights(const Row& row, size_t dim, float* out) {
  // A size that the compiler knows costs no call.
  if (dim == 16)
    std::memcpy(out, row.floats(), 16 * sizeof(float));
  else
    std::memcpy(out, row.floats(), dim * sizeof(float));
}

void set_weights(const Coefficients& coefficients, float* row, const float* values) {
  std::copy_n(values, coefficients.dim, row);
}

void fill(Row& row, const Record& record) {
  row.state = record.sightings == 0 ? RowState::kLive : RowState::kCandidate;
  row.seen = record.seen;
  row.sightings = record.sightings;
  std::memcpy(row.floats(), record.floats.data(), record.floats.size());
}

}  // namespace

Pace pace_of(const Update& update, TableId table, const TableSpec& spec, uint64_t steps_before) {
  // What a trainer calls its learning rate is not the weight of a moving average.
  const bool learns = spec.optimizer.type != "average";
  const double scale = learns ? update.rate_scale : 1;
  const auto tuning = std::ranges::lower_bound(update.tunings, table, {}, &Tuning::table);
  if (tuning != update.tunings.end() && tuning->table == table) {
    return {.rate = scale * tuning->rate,
            .beta = tuning->momentum < 0 ? std::nullopt : std::optional(tuning->momentum)};
  }
  if (update.rate && learns) return {scale * *update.rate};
  return {scale * spec.optimizer.rate_at(steps_before + update.steps)};
}

Partition::Partition(Timeline& timeline, size_t number)
    : timeline_(timeline),
      number_(number),
      owned_(timeline.shard_count, kNoPlan),
      rows_(timeline.arena, timeline.index_arena, timeline.shard_count, RowSet::Indexes::kByShard),
      plan_of_shard_(owned_) {}

void Partition::add_shard(ShardId shard) {
  rows_.add_shard(shard);
  shards_.push_back(shard);
  owned_[shard] = 0;
}

void Partition::drop_shard(ShardId shard) {
  rows_.drop_shard(shard);
  std::erase(shards_, shard);
  owned_[shard] = plan_of_shard_[shard] = kNoPlan;
}

void Partition::add_probes(TableId table, std::span<const Key> keys, uint64_t offset, const uint32_t* plan_of_shard) {
  if (timeline_.tables[table].spec.is_dropped()) return;
  if (probes_.size() < probe_count_ + keys.size()) probes_.resize(probe_count_ + keys.size());
  const uint64_t salt = timeline_.tables[table].salt;
  const uint32_t dim = timeline_.tables[table].spec.dim;
  const uint32_t shard_count = timeline_.shard_count;
  Probe* next = probes_.data() + probe_count_;
  for (const Key key : keys) {
    const uint64_t hash = key_hash(salt, key);
    const ShardId shard = shard_of(hash, shard_count);
    const uint32_t plan = plan_of_shard[shard];
    *next = {
        {key, static_cast<uint32_t>(hash), static_cast<uint16_t>(table), static_cast<uint16_t>(shard)}, offset, plan};
    next += plan != kNoPlan;
    offset += dim;
  }
  probe_count_ = next - probes_.data();
}

void Partition::probe_all(const KeyList& keys) {
  probe_count_ = 0;
  size_t first = 0;
  uint64_t offset = 0;
  for (const auto [table, count] : keys.segments) {
    add_probes(table, keys.keys.subspan(first, count), offset, owned_.data());
    first += count;
    offset += uint64_t{count} * timeline_.tables[table].spec.dim;
  }
}

std::vector<const RowSet*> Partition::copies_at(const Pin* pin) const {
  if (pin == nullptr || !pin->copies[number_]) return {};
  return {pin->copies[number_].get()};
}

// Most likely each probe's row, or kNoRow. `guesses` gets kPadding more of that.
void Partition::guess_rows(std::span<const Probe> probes, const Row** guesses) const {
  std::array<const RowIndex::Entry*, kChunk + kPadding> homes;
  for (size_t at = 0; at < probes.size(); ++at) homes[at] = rows_.index(probes[at].id.shard).home(probes[at].id.tag);
  std::fill_n(&homes[probes.size()], kPadding, homes[0]);
  prefetch_each<kLead>(homes.data());
  for (size_t at = 0; at < probes.size(); ++at) {
    if (at % kGroup == 0) prefetch_each<kGroup>(&homes[at + kLead]);
    const Row* row = rows_.guess(probes[at].id, homes[at]);
    guesses[at] = row == nullptr ? &kNoRow : row;
  }
  std::fill_n(guesses + probes.size(), kPadding, &kNoRow);
}

// Calls `visit(probe, row or null)` in order. A chunk's rows are first looked up and then visited, each with a prefetch
// one lead ahead. So are the `copies` that `visit` may look into.
template <typename Visit>
void Partition::visit_probes(bool with_state, std::span<const RowSet* const> copies, Visit visit) {
  std::array<const Row*, kChunk + kPadding> guesses;
  for (size_t first = 0; first < probe_count_; first += kChunk) {
    const auto probes = std::span(probes_).subspan(first, std::min(kChunk, probe_count_ - first));
    const size_t count = probes.size();
    guess_rows(probes, guesses.data());

    const Table& usual = timeline_.tables[probes[count / 2].id.table];
    const RowLines lines(with_state ? usual.row_floats : usual.spec.dim);
    const uint64_t erasures = rows_.erasures();
    for (size_t ahead = 0; ahead < kLead; ++ahead) lines.prefetch(guesses[ahead]);
    for (size_t here = 0; here < count; ++here) {
      if (here % kGroup == 0) prefetch_each<kGroup>(&guesses[here + kLead]);
      lines.prefetch_later(guesses[here + kLead]);
      for (const RowSet* set : copies) {
        if (here + kLead < count) set->prefetch_entry(probes[here + kLead].id);
        if (!with_state && here + kLead / 2 < count) lines.prefetch(set->guess(probes[here + kLead / 2].id));
      }
      Row* row = const_cast<Row*>(guesses[here]);
      if (rows_.erasures() != erasures || row->id != probes[here].id) row = rows_.find(probes[here].id);
      visit(probes[here], row);
    }
  }
}

inline bool Partition::has_expired(const Row& row, const Census& census) const {
  const Expiry& expiry = timeline_.tables[row.id.table].expiry;
  return expiry && row.seen < expiry.horizon(census.at(row.id.table, row.id.shard).steps);
}

void Partition::read(const KeyList& keys, float* values) {
  probe_all(keys);
  visit_probes(false, {}, [&](const Probe& probe, Row* row) {
    const Table& table = timeline_.tables[probe.id.table];
    __builtin_prefetch(values + probe.offset + kFloatsAhead);
    if (row != nullptr && !timeline_.complete) row->warm();
    if (row != nullptr && row->state == RowState::kLive && !has_expired(*row, timeline_.census)) {
      copy_weights(*row, table.spec.dim, values + probe.offset);
    } else {
      table.initial_weights(probe.id.key, values + probe.offset);
    }
  });
}

const Row* Partition::version_at(const Pin& pin, const RowId& id, const Row* current) const {
  if (current != nullptr && current->epoch <= pin.epoch && current->state != RowState::kLoading) return current;
  return pin.copies[number_] ? pin.copies[number_]->find(id) : nullptr;
}

uint64_t Partition::read(const Pin& pin, const KeyList& keys, float* values) {
  uint64_t unknown = 0;
  probe_all(keys);
  visit_probes(false, copies_at(&pin), [&](const Probe& probe, const Row* current) {
    const Table& table = timeline_.tables[probe.id.table];
    const Row* row = version_at(pin, probe.id, current);
    if (row != nullptr && row->state == RowState::kLive && !has_expired(*row, pin.census)) {
      copy_weights(*row, table.spec.dim, values + probe.offset);
    } else if (table.spec.is_dense()) {
      table.initial_weights(probe.id.key, values + probe.offset);
    } else {
      std::fill_n(values + probe.offset, table.spec.dim, 0.0F);
      ++unknown;
    }
  });
  return unknown;
}

void Partition::plan(TableId id, const Update& update, std::span<const uint8_t> chosen, bool counts_step) {
  const Table& table = timeline_.tables[id];
  const size_t first = plans_.size();
  for (const ShardId shard : shards_) {
    plan_of_shard_[shard] = kNoPlan;
    if (chosen[shard] == 0 || table.spec.is_dropped()) continue;
    TableState& state = timeline_.census.at(id, shard);
    if (update.starts) {
      if (state.updates != 0) continue;
      if (plans_.size() == first) plans_.push_back({.coefficients = {table.spec.dim}, .kernel = set_weights});
      plan_of_shard_[shard] = plans_.size() - 1;
      continue;
    }
    if (counts_step) {
      table.expiry.advance(state, update.steps);
      ++state.updates;
    }
    if (plans_.size() == first || plans_.back().step != state.steps || plans_.back().count != state.updates) {
      const uint64_t before = state.steps - update.steps;
      Pace pace = pace_of(update, id, table.spec, before);
      pace.count = state.updates;
      if (table.spec.is_dense() && table.spec.optimizer.damping && table.optimizer.dampable) {
        pace = damp(pace, update.staleness);
      }
      plans_.push_back({table.optimizer.coefficients(pace), table.optimizer.kernel, state.steps, state.updates,
                        table.expiry.horizon(before), table.expiry.horizon(state.steps)});
    }
    plan_of_shard_[shard] = plans_.size() - 1;
  }
}

RowSet& Partition::copies_of(Pin& pin) {
  auto& copies = pin.copies[number_];
  if (!copies)
    copies =
        std::make_unique<RowSet>(timeline_.arena, timeline_.arena, timeline_.shard_count, RowSet::Indexes::kOneForAll);
  return *copies;
}

void Partition::preserve(const Row& row) {
  if (row.state == RowState::kAbsent) return;
  for (Pin& pin : timeline_.pins) {
    if (row.epoch > pin.epoch || pin.keeps == Pin::Keeps::kNothing) continue;
    const bool unwritten = row.epoch > timeline_.disk_epoch && place_of(row.id) >= pin.gathered;
    if (pin.keeps == Pin::Keeps::kUnwritten && !unwritten) continue;
    RowSet& copies = copies_of(pin);
    if (copies.find(row.id) != nullptr) continue;  // Fetched for a reader of the pin.
    const uint32_t floats = row.state == RowState::kLive ? timeline_.tables[row.id.table].row_floats : 0;
    std::memcpy(copies.insert(row, floats)->floats(), row.floats(), floats * sizeof(float));
  }
}

// Counts a sighting: the row may expire, stay a candidate or come to life. Returns its address, which may be new.
Row* Partition::admit(Row* row, const Plan& plan) {
  const Table& table = timeline_.tables[row->id.table];
  TableState& state = timeline_.census.at(row->id.table, row->id.shard);
  if (row->seen < plan.horizon_before) {
    row->state = RowState::kAbsent;
    row->sightings = 0;
  }
  if (row->state == RowState::kLive) {
    if (row->seen >= plan.horizon_after) table.expiry.uncount_row(state, row->seen);
  } else if (++row->sightings < table.spec.retention.admit_after) {
    row->state = RowState::kCandidate;
    return row;
  } else {
    if (!row->wide) {
      row = rows_.resize(row, table.row_floats);
      rows_.entry_of(row->id)->marked = 1;
    }
    row->state = RowState::kLive;
    row->sightings = 0;
    table.initial_row(row->id.key, row->floats());
  }
  table.expiry.count_row(state, plan.step);
  return row;
}

void Partition::apply(const Update& update, std::span<const uint8_t> chosen) {
  probe_count_ = 0;
  plans_.clear();
  stepped_.assign(timeline_.tables.size(), false);
  size_t first = 0;
  uint64_t offset = 0;
  for (const auto [table, count] : update.keys.segments) {
    const size_t plans = plans_.size();
    plan(table, update, chosen, !stepped_[table]);
    stepped_[table] = true;
    if (count == 0) plans_.resize(plans);
    add_probes(table, update.keys.keys.subspan(first, count), offset, plan_of_shard_.data());
    first += count;
    offset += uint64_t{count} * timeline_.tables[table].spec.dim;
  }

  std::vector<const RowSet*> copies;
  for (Pin& pin : timeline_.pins) {
    if (pin.keeps != Pin::Keeps::kNothing) copies.push_back(&copies_of(pin));
  }
  visit_probes(true, copies, [&](const Probe& probe, Row* row) {
    const Table& table = timeline_.tables[probe.id.table];
    const Plan& plan = plans_[probe.plan];
    __builtin_prefetch(&update.gradients[probe.offset] + kFloatsAhead);
    if (row == nullptr) {
      row = rows_.insert({probe.id}, table.spec.retention.admit_after > 1 ? 0 : table.row_floats);
      RowLines().prefetch(row + kFloatsAhead * sizeof(float) / sizeof(Row));  // Where later ones will go.
    }
    if (row->epoch != timeline_.epoch) {
      preserve(*row);
      if (row->epoch <= timeline_.disk_epoch) rows_.entry_of(probe.id)->marked = 1;
      row->epoch = timeline_.epoch;
    }
    if (row->state != RowState::kLive || table.expiry) row = admit(row, plan);
    if (row->state == RowState::kLive) plan.kernel(plan.coefficients, row->floats(), &update.gradients[probe.offset]);
    row->seen = plan.step;
    row->held = 0;
    row->warm();
  });
}

bool Partition::reserve(const KeyList& keys, Pin* pin, std::vector<RowId>& missing) {
  const uint8_t tick = evictor_.tick(rows_);
  bool waits = false;
  probe_all(keys);
  visit_probes(false, copies_at(pin), [&](const Probe& probe, Row* current) {
    const Row* row = pin == nullptr ? current : version_at(*pin, probe.id, current);
    if (row == nullptr) {
      if (timeline_.is_outdated(probe.id.shard, timeline_.disk_epoch)) return;
      const Row head{.id = probe.id,
                     .epoch = pin == nullptr ? timeline_.disk_epoch : 0,
                     .state = RowState::kLoading,
                     .held = tick};
      row = (pin == nullptr ? rows_ : copies_of(*pin)).insert(head, timeline_.tables[probe.id.table].row_floats);
      missing.push_back(probe.id);
    } else if (pin == nullptr) {
      current->held = tick;
    }
    waits |= row->state == RowState::kLoading;
  });
  return waits;
}

void Partition::install(const RowId& id, const Record* record, Pin* pin) {
  RowSet* set = holder(pin);
  Row* row = set == nullptr ? nullptr : set->find(id);
  if (row == nullptr || row->state != RowState::kLoading) return;
  row->state = RowState::kAbsent;
  if (record != nullptr) fill(*row, *record);
  if (row->state != RowState::kLive && timeline_.tables[id.table].spec.retention.admit_after > 1) set->resize(row, 0);
}

void Partition::cancel(const RowId& id, Pin* pin) {
  RowSet* set = holder(pin);
  Row* row = set == nullptr ? nullptr : set->find(id);
  if (row != nullptr && row->state == RowState::kLoading) set->erase(row);
}

void Partition::restore(const Record& record) {
  if (Row* pulled = rows_.find(record.id)) rows_.erase(pulled);
  fill(*rows_.insert({.id = record.id, .epoch = timeline_.epoch}, record.floats.size() / sizeof(float)), record);
  rows_.entry_of(record.id)->marked = 1;
}

// An entry is marked while its row may be newer than the disk, so the other rows are never touched.
uint64_t Partition::gather(const Pin& pin, Rows which, uint64_t place, RecordBatch& batch, int64_t& effort) {
  constexpr int64_t kEffortOfAPage = 32;
  const auto shard = static_cast<ShardId>(place >> 32);
  const auto from = static_cast<uint32_t>(place);
  const auto is_wanted = [&](const Row& row) { return which == Rows::kAll || row.epoch > timeline_.disk_epoch; };
  const RowIndex& index = rows_.index(shard);
  std::vector<RowIndex::Entry*> entries;
  for (RowIndex::Entry& entry : index.page(from)) {
    if (which == Rows::kAll ? entry.reference == 0 : entry.marked == 0) continue;
    entries.push_back(&entry);
  }
  effort -= kEffortOfAPage + std::ssize(entries);

  const RowSet* copies = pin.copies[number_].get();
  const RowLines lines;
  const auto row_at = [&](size_t at) { return at < entries.size() ? rows_.row(entries[at]->reference) : nullptr; };
  const auto is_rewritten = [&](const Row* row) { return row != nullptr && row->epoch > pin.epoch; };
  for (size_t at = 0; at < 2 * kLead; ++at) lines.prefetch(row_at(at));
  std::vector<Record> records;
  records.reserve(entries.size());
  for (size_t at = 0; at < entries.size(); ++at) {
    lines.prefetch(row_at(at + 2 * kLead));
    if (const Row* far = row_at(at + kLead); copies != nullptr && is_rewritten(far)) copies->prefetch_entry(far->id);
    if (const Row* near = row_at(at + kLead / 2); copies != nullptr && is_rewritten(near))
      lines.prefetch(copies->guess(near->id));
    RowIndex::Entry* entry = entries[at];
    const Row* current = row_at(at);
    if (current->epoch <= timeline_.disk_epoch) entry->marked = 0;
    if (!is_wanted(*current) || current->id.tag < from || timeline_.tables[current->id.table].spec.is_dropped())
      continue;
    const Row* row = version_at(pin, current->id, current);
    if (row == nullptr || !is_wanted(*row) || has_expired(*row, pin.census)) continue;
    const uint32_t floats = row->state == RowState::kLive ? timeline_.tables[row->id.table].row_floats : 0;
    records.push_back({row->id,
                       row->seen,
                       static_cast<uint16_t>(row->sightings),
                       {reinterpret_cast<const char*>(row->floats()), floats * sizeof(float)}});
  }

  uint64_t end = index.page_end(from);
  const auto bytes = [&] {
    size_t sum = 0;
    for (const Record& record : records) sum += record.floats.size();
    return sum;
  };
  while (end - from > 1 && bytes() > RecordBatch::kFullBytes) {
    end = from + (end - from) / 2;
    std::erase_if(records, [&](const Record& record) { return record.id.tag >= end; });
  }
  for (const Record& record : records) batch.add(record);
  return place + (end - from);
}

}  // namespace cistern::ps
