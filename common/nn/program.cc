#include "common/nn/program.h"

#include <algorithm>

#include "common/nn/stride.h"

namespace cistern::nn {
namespace {

// ReLU and dropout commute, so their order does not matter; two dropouts need two masks.
bool try_absorb(LayerTraits& host, const LayerTraits& guest) {
  if (guest.fusion != Fusion::kOnlyActivates) return false;
  if (host.fusion != Fusion::kAppliesActivation && host.fusion != Fusion::kOnlyActivates) return false;
  if (guest.activation.dropout.threshold != 0) {
    if (host.activation.dropout.threshold != 0) return false;
    host.activation.dropout = guest.activation.dropout;
  }
  host.activation.relu = host.activation.relu || guest.activation.relu;
  return true;
}

std::vector<Node> absorb_activations(std::vector<Node> nodes) {
  const std::vector<uint32_t> readers = count_readers(nodes);
  std::vector<Node> kept;
  std::vector<size_t> new_places;
  for (Node& node : nodes) {
    const bool sole_reader = node.inputs.size() == 1 && readers[node.inputs[0]] == 1;
    for (size_t& input : node.inputs) input = new_places[input];
    if (sole_reader && try_absorb(kept[node.inputs[0]].traits, node.traits)) {
      new_places.push_back(node.inputs[0]);
    } else {
      new_places.push_back(kept.size());
      kept.push_back(std::move(node));
    }
  }
  return kept;
}

// Goes from the last stage, so that a concatenation has its place before its inputs get theirs inside it. An input
// with a second reader stays outside: its gradient is not the concatenation's alone.
void lay_out(Program& program, const std::vector<uint32_t>& readers, uint32_t max_rows) {
  const auto take = [&](uint64_t floats) {
    const uint64_t start = program.arena_floats;
    program.arena_floats += round_up(floats, kLineFloats);
    return start;
  };
  for (auto stage = program.stages.rbegin(); stage != program.stages.rend(); ++stage) {
    const LayerTraits& traits = stage->node.traits;
    stage->saved_start = take(traits.saved_floats);
    if (stage->output_stride == 0) {
      stage->output_stride = padded_stride(traits.columns);
      stage->output_start = take(stage->output_stride * max_rows);
    }
    if (traits.fusion != Fusion::kJoinsInputs) continue;
    uint64_t start = stage->output_start;
    for (const size_t input : stage->node.inputs) {
      Stage& part = program.stages[input];
      if (readers[input] == 1) {
        part.output_start = start;
        part.output_stride = stage->output_stride;
      }
      start += part.node.traits.columns;
    }
  }
}

void route_gradients(std::vector<Stage>& stages) {
  for (Stage& stage : stages) {
    const Node& node = stage.node;
    stage.needs_gradient =
        (!node.frozen && !node.tensors.empty()) ||
        std::ranges::any_of(node.traits.lookups, [](const Lookup& lookup) { return !lookup.frozen; }) ||
        std::ranges::any_of(node.inputs, [&](size_t input) { return stages[input].needs_gradient; });
  }
  std::vector<bool> written(stages.size());
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    for (const size_t input : stage->node.inputs) {
      stage->adds_to_input.push_back(written[input]);
      written[input] = true;
    }
  }
}

// An embedding that only one layer reads, directly or beside other columns that need no gradient.
void absorb_embeddings(std::vector<Stage>& stages, const std::vector<uint32_t>& readers) {
  for (Stage& stage : stages) {
    if (!stage.node.traits.absorbs_embedding || readers[stage.node.inputs[0]] != 1) continue;
    const Node& input = stages[stage.node.inputs[0]].node;
    const std::vector<size_t>& parts = input.traits.fusion == Fusion::kJoinsInputs ? input.inputs : stage.node.inputs;
    const auto found = std::ranges::find_if(
        parts, [&](size_t part) { return !stages[part].node.traits.lookups.empty() && readers[part] == 1; });
    if (found == parts.end()) continue;
    if (std::ranges::any_of(parts, [&](size_t part) { return part != *found && stages[part].needs_gradient; }))
      continue;
    stage.embedding = *found;
    stages[*found].is_absorbed = true;
  }
}

}  // namespace

Program compile(std::vector<Node> nodes, uint32_t max_rows) {
  nodes = absorb_activations(std::move(nodes));
  const std::vector<uint32_t> readers = count_readers(nodes);
  Program program;
  for (Node& node : nodes) program.stages.push_back({std::move(node)});
  lay_out(program, readers, max_rows);
  route_gradients(program.stages);
  absorb_embeddings(program.stages, readers);
  return program;
}

}  // namespace cistern::nn
