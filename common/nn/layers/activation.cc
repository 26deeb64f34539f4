#include "common/base/hash.h"
#include "common/nn/layers/factory.h"

namespace cistern::nn {
namespace {

class ActivationLayer final : public Layer {
 public:
  ActivationLayer(LayerBuilder& builder, const Activation& activation) {
    builder.traits = {.columns = builder.single_input(), .fusion = Fusion::kOnlyActivates, .activation = activation};
  }

  void forward(const Pass& pass) const override {
    pass.backend->activate(pass.activation, pass.inputs[0], pass.output);
  }

  void backward(const Pass& pass) const override {
    pass.backend->activate_backward(pass.activation, pass.output, pass.output_gradient, pass.input_gradients[0]);
  }
};

}  // namespace

std::unique_ptr<Layer> make_relu_layer(LayerBuilder& builder) {
  builder.allow_options({});
  return std::make_unique<ActivationLayer>(builder, Activation{.relu = true});
}

std::unique_ptr<Layer> make_dropout_layer(LayerBuilder& builder) {
  builder.allow_options({"rate"});
  const Dropout dropout = make_dropout(hash_bytes(builder.config().name), builder.fraction("rate", 0.5));
  return std::make_unique<ActivationLayer>(builder, Activation{.dropout = dropout});
}

}  // namespace cistern::nn
