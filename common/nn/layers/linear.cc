#include "common/nn/layers/factory.h"

namespace cistern::nn {
namespace {

class LinearLayer final : public Layer {
 public:
  explicit LinearLayer(LayerBuilder& builder) {
    builder.allow_options({"units"});
    const uint32_t inputs = builder.single_input();
    const uint64_t units = builder.count("units", kMaxLayerColumns);
    weight_ = builder.parameter("weight", units * inputs, fan_in_uniform(inputs));
    bias_ = builder.parameter("bias", units, fan_in_uniform(inputs));
    builder.traits = {.columns = units, .fusion = Fusion::kAppliesActivation};
  }

  void forward(const Pass& pass) const override { pass.backend->linear(operation(pass)); }

  void backward(const Pass& pass) const override {
    pass.backend->linear_backward(operation(pass), pass.output_gradient, pass.input_gradients[0]);
  }

 private:
  Linear operation(const Pass& pass) const {
    return {pass.inputs[0], pass.output, pass.tensors[weight_], pass.tensors[bias_], pass.activation};
  }

  TensorId weight_;
  TensorId bias_;
};

}  // namespace

std::unique_ptr<Layer> make_linear_layer(LayerBuilder& builder) { return std::make_unique<LinearLayer>(builder); }

}  // namespace cistern::nn
