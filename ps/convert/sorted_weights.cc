#include "ps/convert/sorted_weights.h"

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "ps/store/disk/database.h"
#include "ps/store/table.h"

namespace cistern::convert {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

// A row is stamped with its table's steps on its shard, which are not the job's: a shard may be ahead of the others,
// and a batch need not hold every table. But at the job's `step` every shard had applied at least so many batches,
// and none since has moved the table on by more than one. So a row that changed since has a stamp above the result.
uint64_t stamp_at(uint64_t step, uint64_t shard_batches, uint64_t table_steps) {
  return table_steps - std::min(table_steps, shard_batches - step);
}

}  // namespace

SortedWeights::SortedWeights(const std::string& checkpoint, const Selection& selection, const std::string& scratch)
    : since_(selection.since), sorter_(scratch) {
  ps::read_checkpoint(checkpoint, [&] {
    ps::StoredManifest stored = ps::load_manifest(checkpoint);
    manifest_ = std::move(stored.manifest);
    if (since_ > manifest_.step()) {
      throw BadInput("--since {} is after step {}, at which {} was written", *since_, manifest_.step(), checkpoint);
    }
    choose(selection.only);
    for (const ps::StoredFile& listed : stored.parts) {
      sort_part(checkpoint + "/" + listed.name, ps::load_listed_part(checkpoint, listed));
    }
  });
  sorter_.finish();
}

void SortedWeights::choose(const std::vector<std::string>& only) {
  std::vector<std::string> names;
  for (size_t id = 0; id < manifest_.tables.size(); ++id) {
    const TableSpec& spec = manifest_.tables[id];
    names.push_back(spec.name);
    if (!only.empty() && std::ranges::find(only, spec.name) == only.end()) continue;
    (spec.is_dense() ? tensors_ : tables_).push_back({spec, manifest_.rows.at(id)});
  }
  for (const std::string& name : only) {
    if (std::ranges::find(names, name) != names.end()) continue;
    throw BadInput("the checkpoint has no table or tensor {}; the nearest is {}", quote(name),
                   quote(nearest(name, names)));
  }
  uint64_t rank = 0;
  for (Item& table : tables_) table.rank = rank++;
  for (Item& tensor : tensors_) tensor.rank = rank++;
}

void SortedWeights::sort_part(const std::string& folder, const ps::Part& part) {
  std::map<std::string, Item*> by_name;
  for (Item& table : tables_) by_name[table.spec.name] = &table;
  for (Item& tensor : tensors_) by_name[tensor.spec.name] = &tensor;
  std::vector<ps::Table> stored;
  std::vector<const Item*> items;
  for (size_t id = 0; id < part.tables.size(); ++id) {
    stored.emplace_back(part.tables[id], part.seeds[id]);
    Item* item = by_name[part.tables[id].name];
    if (item != nullptr) item->seed = part.seeds[id];
    items.push_back(item);
  }

  const ps::PartReader reader(folder);
  for (const ps::Part::Shard& shard : part.shards) {
    const uint64_t batches = shard.ledger.total().batches;
    std::vector<uint64_t> rows(stored.size());
    reader.scan(shard.id, [&](const ps::Record& record) {
      const size_t id = record.id.table;
      if (id < stored.size() && stored[id].spec.is_dropped()) return true;
      if (id >= stored.size() || !stored[id].fits(record)) {
        throw Error("{} is damaged: the row of key {} fits none of its tables", folder, record.id.key);
      }
      if (record.sightings > 0 || record.seen < stored[id].expiry.horizon(shard.steps[id])) return true;
      ++rows[id];
      const TableSpec& spec = stored[id].spec;
      const bool changed = !since_ || spec.is_dense() || record.seen > stamp_at(*since_, batches, shard.steps[id]);
      if (items[id] != nullptr && (changed || lists_unchanged(spec))) {
        sorter_.add({items[id]->rank, record.id.key ^ kSignBit},
                    record.floats.substr(0, changed ? spec.dim * sizeof(float) : 0));
      }
      return true;
    });
    if (rows != shard.rows) throw Error("{} is damaged: shard {} lacks rows or has too many", folder, shard.id);
  }
}

void SortedWeights::read_rows(const Item& table, const std::function<void(int64_t, std::string_view)>& visit) {
  for (; sorter_.peek() != nullptr && sorter_.peek()->order[0] <= table.rank; sorter_.pop()) {
    const auto& [order, floats] = *sorter_.peek();
    if (order[0] == table.rank) visit(static_cast<int64_t>(order[1] ^ kSignBit), floats);
  }
}

void SortedWeights::copy_rows(const Item& table, Stretch keys, Stretch floats) {
  read_rows(table, [&](int64_t key, std::string_view row) {
    keys.add(bytes_of(&key));
    floats.add(row);
  });
  keys.flush();
  floats.flush();
}

void SortedWeights::copy_tensor(const Item& tensor, Stretch floats) {
  const TableSpec& spec = tensor.spec;
  const ps::Table table(spec, tensor.seed);
  std::vector<float> initial(spec.dim);
  uint64_t next = 0;
  const auto add = [&](std::string_view block) {
    floats.add(block.substr(0, (spec.dense_size - next++ * spec.dim) * sizeof(float)));
  };
  // A block that was never pushed is not stored.
  const auto fill_to = [&](uint64_t block) {
    while (next < block) {
      table.initial_weights(next, initial.data());
      add(bytes_of(initial.data(), initial.size()));
    }
  };
  read_rows(tensor, [&](int64_t key, std::string_view block) {
    if (static_cast<Key>(key) >= spec.dense_blocks()) throw Error("{} has no block {}", quote(spec.name), key);
    fill_to(key);
    add(block);
  });
  fill_to(spec.dense_blocks());
  floats.flush();
}

}  // namespace cistern::convert
