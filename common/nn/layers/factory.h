#pragma once

#include <memory>
#include <string>

#include "common/nn/layer_builder.h"

namespace cistern::nn {

/// What a layer reads: its `inputs`, or the batch itself.
enum class Source { kLayers, kBatch };

struct LayerType {
  std::unique_ptr<Layer> (*make)(LayerBuilder&) = nullptr;
  Source source = Source::kLayers;
};

/// Throws BadInput if the layer's type is unknown.
const LayerType& find_layer_type(const LayerConfig& config);

/// The node that other layers know as "dense". No job can name it as a type.
std::unique_ptr<Layer> make_dense_input(LayerBuilder& builder);

}  // namespace cistern::nn
