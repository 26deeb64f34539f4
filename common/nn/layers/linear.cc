#include "common/nn/layers/factory.h"

namespace cistern::nn {
namespace {

class LinearLayer final : public Layer {
 public:
  explicit LinearLayer(LayerBuilder& builder) {
    builder.allow_options({"units", "bias", "init"});
    const uint32_t inputs = builder.single_input();
    const uint64_t units = builder.count("units", kMaxLayerColumns);
    const Init init = builder.choice("init", {"uniform", "zeros"}) == "zeros" ? Init{} : fan_in_uniform(inputs);
    weight_ = builder.parameter("weight", {units, inputs}, init);
    if (builder.flag("bias", true)) bias_ = builder.parameter("bias", {units}, init);
    builder.traits = {.columns = units, .fusion = Fusion::kAppliesActivation, .absorbs_embedding = true};
  }

  void forward(const Pass& pass) const override {
    if (pass.embedding.lookups.empty()) return pass.backend->linear(operation(pass));
    pass.backend->gather_linear(pass.embedding, operation(pass));
  }

  void backward(const Pass& pass) const override {
    const Sink& dx = pass.input_gradients[0];
    if (pass.embedding.lookups.empty()) return pass.backend->linear_backward(operation(pass), pass.output_gradient, dx);
    pass.backend->gather_linear_backward(pass.embedding, operation(pass), pass.output_gradient, dx);
  }

 private:
  Linear operation(const Pass& pass) const {
    const Parameter bias = bias_ ? pass.tensors[*bias_] : Parameter{};
    return {pass.inputs[0], pass.output, pass.tensors[weight_], bias, pass.activation};
  }

  TensorId weight_;
  std::optional<TensorId> bias_;
};

}  // namespace

std::unique_ptr<Layer> make_linear_layer(LayerBuilder& builder) { return std::make_unique<LinearLayer>(builder); }

}  // namespace cistern::nn
