#include "common/nn/cpu/key_products.h"

#include <algorithm>

#include "common/nn/cpu/memory.h"
#include "common/nn/cpu/picked_rows.h"

namespace cistern::nn::cpu {
namespace {

// A tile of the output stays in the second cache while every part adds to it.
constexpr uint32_t kTileRows = 256;

void transpose(const Matrix& from, const Matrix& to) {
  for (uint32_t row = 0; row < to.rows; ++row) {
    for (uint32_t column = 0; column < to.columns; ++column) to.row(row)[column] = from.row(column)[row];
  }
}

}  // namespace

bool KeyProducts::suits(const Step& step, const Embedding& embedding, const Linear& op) {
  // Going backward, a lookup is one task, which must have its table to itself.
  constexpr size_t kLeastLookups = 4;
  constexpr uint32_t kLeastUnits = 16, kMostUnits = 512;
  constexpr double kMostKeysPerCell = 0.75, kMostIdsPerCell = 2;
  const uint32_t units = op.y.columns;
  if (embedding.lookups.size() < kLeastLookups || embedding.columns < op.x.columns / 2) return false;
  if (units < kLeastUnits || units > kMostUnits || units % kPickedColumns != 0) return false;
  std::vector<bool> is_taken(step.table_starts.size());
  double keys = 0, ids = 0;
  for (const Lookup& lookup : embedding.lookups) {
    if (lookup.dim % kPickedColumns != 0 || is_taken[lookup.table]) return false;
    is_taken[lookup.table] = true;
    keys += step.batch->segments[lookup.table].count;
    ids += static_cast<double>(step.batch->slots[lookup.slot].ids.size());
  }
  const double cells = op.y.rows * static_cast<double>(embedding.lookups.size());
  return keys <= kMostKeysPerCell * cells && ids <= kMostIdsPerCell * cells;
}

Matrix KeyProducts::Part::clear_shared(uint32_t units) {
  const uint32_t keys = uses.shared_keys().count;
  const size_t floats = size_t{keys} * units;
  if (floats > shared_floats) shared = allocate_floats(shared_floats = floats + floats / 4);
  std::fill_n(shared.get(), floats, 0.0F);
  return packed(shared.get(), keys, units);
}

void KeyProducts::list_parts(const Step& step, const Embedding& embedding, const Linear& op) {
  size_t count = 0;  // An object serves one layer, so its parts are as many in every step.
  const auto add = [&](const Lookup* lookup, const Matrix& rows, uint32_t column) {
    if (rows.columns == 0) return;
    Part& part = count < parts_.size() ? parts_[count] : parts_.emplace_back();
    part.lookup = lookup;
    part.rows = rows;
    part.column = column;
    ++count;
  };
  const uint32_t end = embedding.first_column + embedding.columns;
  add(nullptr, op.x.column_range(0, embedding.first_column), 0);
  add(nullptr, op.x.column_range(end, op.x.columns - end), end);
  for (const Lookup& lookup : embedding.lookups) {
    const float* table = step.inputs.rows.data() + step.table_starts[lookup.table];
    add(&lookup, packed(table, step.batch->segments[lookup.table].count, lookup.dim),
        embedding.first_column + lookup.column);
  }
}

void KeyProducts::forward(const Step& step, const Embedding& embedding, const Linear& op,
                          const std::function<void(Range)>& finish) {
  list_parts(step, embedding, op);
  const uint32_t units = op.y.columns;
  const Tiling tiles(op.y.rows, kTileRows);
  const Matrix weight = packed(op.weight.value, units, op.x.columns);
  const Matrix transposed = packed(workers_.parts(op.x.columns, units), op.x.columns, units);
  const auto weight_of = [&](const Part& part) { return transposed.row_range(part.column, part.rows.columns); };

  workers_.for_each(parts_.size(), [&](size_t number) {
    Part& part = parts_[number];
    transpose(weight.column_range(part.column, part.rows.columns), weight_of(part));
    if (part.lookup == nullptr) return part.uses.sort_identity(tiles);
    part.uses.sort(step.batch->slots[part.lookup->slot], part.rows.rows, part.lookup->mean, tiles);
    const KeyUses::List keys = part.uses.shared_keys();
    add_products(keys.count, {part.rows, keys.keys}, weight_of(part), {part.clear_shared(units), keys.rows});
  });
  workers_.for_each(tiles.size(), [&](size_t tile) {
    for (uint32_t row = tiles[tile].first; row < tiles[tile].end(); ++row) std::fill_n(op.y.row(row), units, 0.0F);
    for (const Part& part : parts_) {
      const KeyUses::List lone = part.uses.lone(tile), shared = part.uses.shared(tile);
      const Matrix products = packed(part.shared.get(), part.uses.shared_keys().count, units);
      add_rows(shared.count, {products, shared.keys}, shared.scales, {op.y, shared.rows});
      add_products(lone.count, {part.rows, lone.keys}, weight_of(part), {op.y, lone.rows});
    }
    finish(tiles[tile]);
  });
}

void KeyProducts::backward(const Linear& op, const Matrix& dz, const std::function<float*(size_t)>& row_gradients) {
  const uint32_t units = dz.columns;
  const Tiling tiles(dz.rows, kTileRows);
  float* const room = workers_.parts(op.x.columns, size_t{2} * units);

  workers_.for_each(parts_.size(), [&](size_t number) {
    Part& part = parts_[number];
    const uint32_t dim = part.rows.columns;
    const Matrix weight = packed(room + size_t{2} * units * part.column, units, dim);
    const Matrix sums = packed(weight.row(units), dim, units);
    for (uint32_t unit = 0; unit < units; ++unit)
      std::copy_n(op.weight.value + size_t{unit} * op.x.columns + part.column, dim, weight.row(unit));
    std::fill_n(sums.data, size_t{dim} * units, 0.0F);
    const bool learns = part.lookup != nullptr && !part.lookup->frozen;
    const Matrix gradients = learns ? packed(row_gradients(part.lookup->table), part.rows.rows, dim) : Matrix{};
    const auto pass_back = [&](const KeyUses::List& uses, const Matrix& from) {
      if (learns) add_products(uses.count, {from, uses.rows}, weight, {gradients, uses.keys});
      if (op.weight.gradient != nullptr)
        add_outer_products(uses.count, {part.rows, uses.keys}, {from, uses.rows}, sums);
    };

    const Matrix shared_dz = part.clear_shared(units);
    for (size_t tile = 0; tile < tiles.size(); ++tile) {
      const KeyUses::List shared = part.uses.shared(tile);
      add_rows(shared.count, {dz, shared.rows}, shared.scales, {shared_dz, shared.keys});
      pass_back(part.uses.lone(tile), dz);
    }
    pass_back(part.uses.shared_keys(), shared_dz);
    if (op.weight.gradient != nullptr)
      transpose(sums, packed(op.weight.gradient, units, op.x.columns).column_range(part.column, dim));
  });
}

}  // namespace cistern::nn::cpu
