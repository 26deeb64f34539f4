#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/nn/graph.h"

namespace cistern::nn {

/// A node with its share of the arena. Gradients lie in a second arena with the same layout.
struct Stage {
  Node node;  ///< Its inputs are places in Program::stages.
  uint64_t output_start = 0;
  size_t output_stride = 0;
  uint64_t saved_start = 0;
  bool needs_gradient = false;
  std::vector<bool> adds_to_input;  ///< For each input: has the backward pass already written its gradient?
  std::optional<size_t> embedding;  ///< The stage whose lookups this one makes.
  bool is_absorbed = false;         ///< It is such an embedding, and does not run.
};

/// A graph made ready to run: activations absorbed into the layers before them and embeddings into those after
/// them, concatenations made free where possible, and all memory laid out.
struct Program {
  std::vector<Stage> stages;
  uint64_t arena_floats = 0;
};

Program compile(std::vector<Node> nodes, uint32_t max_rows);

}  // namespace cistern::nn
