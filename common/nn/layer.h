#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/nn/backend.h"

namespace cistern::nn {

/// A parameter or buffer that a layer declared: its place among that layer's own.
using TensorId = size_t;

/// One layer's part of a step, in device memory.
struct Pass {
  Backend* backend = nullptr;
  const DeviceStep* step = nullptr;
  bool training = false;
  std::vector<Matrix> inputs;
  Matrix output;
  std::vector<Parameter> tensors;  ///< By TensorId. Without gradients when scoring or frozen.
  std::span<const Lookup> lookups;
  Embedding embedding;    ///< One that the layer has absorbed, or with no lookups.
  Activation activation;  ///< Without dropout when scoring.
  float* saved = nullptr;
  Matrix output_gradient;  ///< Only when training, like the next. `backward` may overwrite it.
  std::vector<Sink> input_gradients;
};

/// Turns a node of the graph into operations. It holds no state that a step changes.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void forward(const Pass& pass) const = 0;
  /// Called only if this layer, or one that it depends on, has something to train.
  virtual void backward(const Pass& pass) const = 0;
};

/// What a layer lets the graph do to spare passes over memory.
enum class Fusion {
  kNone,
  kAppliesActivation,  ///< It applies Pass::activation to its output, so it can absorb a ReLU and a dropout.
  kOnlyActivates,      ///< That is all it does, so it can be absorbed too.
  kJoinsInputs,        ///< Its output is its inputs side by side, so they can be written there in the first place.
};

/// What a layer tells the graph about itself.
struct LayerTraits {
  uint64_t columns = 0;  ///< Of its output.
  Fusion fusion = Fusion::kNone;
  bool absorbs_embedding = false;  ///< It can make the lookups of Pass::embedding itself.
  Activation activation;
  std::vector<Lookup> lookups;
  uint64_t saved_floats = 0;  ///< The size of Pass::saved, which lasts from forward to backward.
};

}  // namespace cistern::nn
