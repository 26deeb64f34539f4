#include "common/nn/layers/factory.h"

namespace cistern::nn {
namespace {

// Copies only the inputs that the graph could not place inside the output.
class ConcatLayer final : public Layer {
 public:
  void forward(const Pass& pass) const override {
    uint32_t column = 0;
    for (const Matrix& input : pass.inputs) {
      const Matrix part = pass.output.column_range(column, input.columns);
      if (part.data != input.data) pass.backend->activate({}, input, part);
      column += input.columns;
    }
  }

  void backward(const Pass& pass) const override {
    uint32_t column = 0;
    for (size_t input = 0; input < pass.inputs.size(); ++input) {
      const Sink& sink = pass.input_gradients[input];
      const Matrix part = pass.output_gradient.column_range(column, pass.inputs[input].columns);
      if (sink.wanted() && sink.matrix.data != part.data) pass.backend->activate_backward({}, {}, part, sink);
      column += part.columns;
    }
  }
};

}  // namespace

std::unique_ptr<Layer> make_concat_layer(LayerBuilder& builder) {
  builder.allow_options({});
  builder.traits.fusion = Fusion::kJoinsInputs;
  for (const uint32_t columns : builder.input_columns()) builder.traits.columns += columns;
  return std::make_unique<ConcatLayer>();
}

}  // namespace cistern::nn
