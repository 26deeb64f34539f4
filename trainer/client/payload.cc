#include "trainer/client/payload.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/key_numbers.h"
#include "common/base/text.h"

namespace cistern::trainer {
namespace {

constexpr double kRateLimit = 1e30;

/// Appends the ids that are new to `keys`, and returns for each id its place among those that this call appended.
std::vector<uint32_t> deduplicate(std::span<const std::span<const Key>> lists, std::vector<Key>& keys) {
  constexpr size_t kMaxIdsKeptRoomFor = size_t{1} << 20;  // 40 MiB in each thread that calls.
  size_t count = 0;
  for (const auto ids : lists) count += ids.size();
  if (count > KeyNumbers::kMaxKeys)
    throw BadInput("a request can have {} ids for one table, not {}", KeyNumbers::kMaxKeys, count);
  thread_local KeyNumbers numbers;
  numbers.start(count);
  std::vector<uint32_t> places(count);
  for (uint32_t* next = places.data(); const auto ids : lists) numbers.add(ids, std::exchange(next, next + ids.size()));
  keys.insert(keys.end(), numbers.distinct().begin(), numbers.distinct().end());
  if (count > kMaxIdsKeptRoomFor) numbers = {};
  return places;
}

size_t padded_size(const TableSpec& tensor) { return tensor.dense_blocks() * tensor.dim; }

void require_size(const TableSpec& spec, const char* what, size_t found, size_t wanted) {
  if (found != wanted) throw BadInput("{} {} must have {} values, not {}", what, quote(spec.name), wanted, found);
}

/// Adds up the gradients of one table's lookups, into `sums`.
void sum_rows(std::span<const Step::Rows* const> lookups, std::span<const uint32_t> places, size_t dim,
              std::span<float> sums) {
  if (places.size() * dim == sums.size()) {
    auto out = sums.begin();
    for (const Step::Rows* lookup : lookups) out = std::ranges::copy(lookup->gradients, out).out;
    return;
  }
  std::ranges::fill(sums, 0.0F);
  const uint32_t* place = places.data();
  for (const Step::Rows* lookup : lookups) {
    for (size_t first = 0; first < lookup->gradients.size(); first += dim) {
      float* const sum = &sums[*place++ * dim];
      for (size_t i = 0; i < dim; ++i) sum[i] += lookup->gradients[first + i];
    }
  }
}

ps::Push::Part pack_rows(const ViewPtr& view, std::span<const Step::Rows> rows, BufferPool& pool) {
  std::map<TableId, std::vector<const Step::Rows*>> by_table;
  for (const Step::Rows& lookup : rows) {
    const TableSpec& table = spec_in(*view, *lookup.table);
    require_size(table, "the gradients for the table", lookup.gradients.size(), lookup.ids.size() * table.dim);
    by_table[lookup.table->id].push_back(&lookup);
  }
  std::vector<Segment> segments;
  std::vector<Key> keys;
  std::vector<std::vector<uint32_t>> places;
  for (const auto& [table, lookups] : by_table) {
    std::vector<std::span<const Key>> ids;
    ids.reserve(lookups.size());
    for (const Step::Rows* lookup : lookups) ids.push_back(lookup->ids);
    const size_t before = keys.size();
    places.push_back(deduplicate(ids, keys));
    segments.push_back({table, static_cast<uint32_t>(keys.size() - before)});
  }
  const auto route = std::make_shared<const ps::Route>(view, segments, keys, pool);
  const Buffer gradients = pool.take(route->floats() * sizeof(float));
  auto rest = gradients.as<float>();
  for (size_t i = 0; i < segments.size(); ++i) {
    const size_t dim = view->tables[segments[i].table].dim;
    sum_rows(by_table[segments[i].table], places[i], dim, rest.first(segments[i].count * dim));
    rest = rest.subspan(segments[i].count * dim);
  }
  return {route, gradients};
}

std::vector<ps::Tuning> tunings_of(const Step& step) {
  std::map<TableId, ps::Tuning> by_table;
  const auto add = [&](const auto& owner, std::optional<double> rate, std::optional<double> momentum) {
    if (!rate && !momentum) return;
    if (!rate) throw BadInput("{} is given a momentum, so it needs a rate too", quote(owner.name));
    if (!(*rate >= 0 && *rate < kRateLimit)) throw BadInput("the rate for {} cannot be {}", quote(owner.name), *rate);
    if (momentum && !(*momentum >= 0 && *momentum < 1)) {
      throw BadInput("the momentum for {} must be at least 0 and below 1, not {}", quote(owner.name), *momentum);
    }
    const ps::Tuning tuning{owner.id, *rate, momentum.value_or(-1)};
    if (by_table.try_emplace(owner.id, tuning).first->second != tuning) {
      throw BadInput("{} is given two rates in one step", quote(owner.name));
    }
  };
  for (const Step::Rows& rows : step.rows) add(*rows.table, rows.rate, rows.momentum);
  for (const Step::Dense& dense : step.tensors) add(*dense.tensor, dense.rate, dense.momentum);
  std::vector<ps::Tuning> tunings;
  tunings.reserve(by_table.size());
  for (const auto& [table, tuning] : by_table) tunings.push_back(tuning);
  return tunings;
}

}  // namespace

Reading::Reading(const ViewPtr& view, const Table& table, std::span<const Key> ids, BufferPool& pool)
    : dim_(spec_in(*view, table).dim) {
  std::vector<Key> keys;
  places_ = deduplicate({&ids, 1}, keys);
  keys_ = keys.size();
  if (keys_ == ids.size()) places_ = std::vector<uint32_t>();
  const Segment segment{table.id, static_cast<uint32_t>(keys_)};
  route_ = std::make_shared<const ps::Route>(view, std::span(&segment, 1), keys, pool);
}

Reading::Reading(const ViewPtr& view, std::span<const Target> targets, BufferPool& pool) {
  std::vector<TableId> ids;
  size_t offset = 0;
  for (const Target& target : targets) {
    const TableSpec& tensor = spec_in(*view, *target.tensor);
    require_size(tensor, "the array for the tensor", target.values.size(), tensor.dense_size);
    ids.push_back(target.tensor->id);
    landings_.push_back({offset, target.values});
    offset += padded_size(tensor);
  }
  route_ = std::make_shared<const ps::Route>(ps::Route::of_tensors(view, ids, pool));
}

Buffer Reading::deliver(const Buffer& values, BufferPool& pool) const {
  const float* const read = values.as<const float>().data();
  for (const Landing& landing : landings_) {
    std::copy_n(read + landing.offset, landing.values.size(), landing.values.data());
  }
  if (dim_ == 0) return {};
  if (places_.empty()) return values;
  Buffer rows = pool.take(places_.size() * dim_ * sizeof(float));
  float* out = rows.as<float>().data();
  for (const uint32_t place : places_) out = std::copy_n(read + place * dim_, dim_, out);
  return rows;
}

Gradients::Gradients(const ViewPtr& view, const Step& step, BufferPool& pool) : tunings(tunings_of(step)) {
  if (!step.rows.empty()) rows = parts.emplace_back(pack_rows(view, step.rows, pool)).gradients.as<float>();
  if (step.tensors.empty()) return;

  std::vector<TableId> ids;
  std::vector<std::span<const float>> values;
  std::set<TableId> seen;
  size_t weight_floats = 0;
  for (const bool buffers : {false, true}) {
    for (const Step::Dense& dense : step.tensors) {
      const TableSpec& tensor = spec_in(*view, *dense.tensor);
      if ((tensor.optimizer.type == "average") != buffers) continue;
      require_size(tensor, "the gradient for the tensor", dense.gradient.size(), tensor.dense_size);
      if (!seen.insert(dense.tensor->id).second) {
        throw BadInput("the tensor {} has two gradients in one step; add them up", quote(tensor.name));
      }
      ids.push_back(dense.tensor->id);
      values.push_back(dense.gradient);
      if (!buffers) weight_floats += padded_size(tensor);
    }
  }
  const auto all = parts.emplace_back(pack_tensors(view, ids, values, pool)).gradients.as<float>();
  weights = all.first(weight_floats);
  observations = all.subspan(weight_floats);
}

ps::Push::Part pack_tensors(const ViewPtr& view, std::span<const TableId> ids,
                            std::span<const std::span<const float>> values, BufferPool& pool) {
  const auto route = std::make_shared<const ps::Route>(ps::Route::of_tensors(view, ids, pool));
  const Buffer packed = pool.take(route->floats() * sizeof(float));
  float* out = packed.as<float>().data();
  for (size_t i = 0; i < ids.size(); ++i) {
    out =
        std::fill_n(std::ranges::copy(values[i], out).out, padded_size(view->tables[ids[i]]) - values[i].size(), 0.0F);
  }
  return {route, packed};
}

std::string describe_non_finite(const Step& step) {
  float largest = -1;
  std::string where;
  const auto search = [&](std::span<const float> values, const auto& name_at) {
    const auto size = [](float value) { return std::isnan(value) ? INFINITY : std::abs(value); };
    const auto worst = std::ranges::max_element(values, {}, size);
    if (worst == values.end() || size(*worst) <= largest) return;
    largest = size(*worst);
    where = fmt::format("the gradient for {} is {}", name_at(worst - values.begin()), *worst);
  };
  for (const Step::Rows& rows : step.rows) {
    search(rows.gradients, [&](size_t at) {
      return fmt::format("id {} of the table {}", rows.ids[at / rows.table->dim], quote(rows.table->name));
    });
  }
  for (const Step::Dense& dense : step.tensors) {
    search(dense.gradient,
           [&](size_t at) { return fmt::format("element {} of the tensor {}", at, quote(dense.tensor->name)); });
  }
  return std::isfinite(largest) ? where + ", which is too large to square" : where;
}

}  // namespace cistern::trainer
