#include "ps/convert/onnx/layers.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/nn/operations.h"

namespace cistern::convert::onnx {
namespace {

constexpr int64_t kBatch = 0;  // To Reshape, the length that the input has there.

Value reshape(GraphWriter& graph, const Value& value, const Numbers& shape) {
  return graph.op("Reshape", {value, graph.integers(shape)});
}

Value flatten(GraphWriter& graph, const Value& value) { return graph.op("Flatten", {value}); }

Value sum_over(GraphWriter& graph, const Value& value, int64_t axis) {
  return graph.op("ReduceSum", {value, graph.integers({axis})}, {{"keepdims", int64_t{0}}});
}

// The input as vectors of the layer's `dim`.
Value vectors(GraphWriter& graph, const Layer& layer) {
  const int64_t dim = layer.node.number("dim");
  return reshape(graph, layer.inputs[0], {kBatch, layer.input_columns[0] / dim, dim});
}

Value linear(GraphWriter& graph, const Layer& layer) {
  std::vector<Value> inputs{layer.inputs[0], layer.tensors.at("weight")};
  if (layer.tensors.contains("bias")) inputs.push_back(layer.tensors.at("bias"));
  return graph.op("Gemm", inputs, {{"transB", int64_t{1}}});
}

Value bias(GraphWriter& graph, const Layer& layer) {
  return graph.op("Add", {layer.inputs[0], layer.tensors.at("bias")});
}

Value cross(GraphWriter& graph, const Layer& layer) {
  Value top = layer.inputs[0];
  for (int64_t level = 0; level < layer.node.number("layers"); ++level) {
    const auto row = [&](const char* name) {
      return graph.op("Gather", {layer.tensors.at(name), graph.integers({level})});
    };
    const Value factor = graph.op("Gemm", {top, row("weight")}, {{"transB", int64_t{1}}});
    top = graph.op("Add", {graph.op("Add", {graph.op("Mul", {layer.inputs[0], factor}), row("bias")}), top});
  }
  return top;
}

Value batch_norm(GraphWriter& graph, const Layer& layer) {
  std::vector<Value> inputs = layer.inputs;
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) inputs.push_back(layer.tensors.at(name));
  return graph.op("BatchNormalization", inputs, {{"epsilon", nn::kBatchNormEpsilon}});
}

Value concat(GraphWriter& graph, const Layer& layer) {
  return graph.op("Concat", layer.inputs, {{"axis", int64_t{1}}});
}

Value slice(GraphWriter& graph, const Layer& layer) {
  const int64_t every = layer.node.number("every");
  const int64_t first = layer.node.number("first");
  const Value groups = reshape(graph, layer.inputs[0], {kBatch, layer.input_columns[0] / every, every});
  return flatten(graph, graph.op("Slice", {groups, graph.integers({first}),
                                           graph.integers({first + layer.node.number("count")}), graph.integers({2})}));
}

Value sum(GraphWriter& graph, const Layer& layer) {
  const int64_t every = layer.node.number("every");
  const int64_t dim = layer.node.number("dim");
  const Value groups = reshape(graph, layer.inputs[0], {kBatch, layer.input_columns[0] / every, every / dim, dim});
  return flatten(graph, sum_over(graph, groups, 2));
}

Value mean(GraphWriter& graph, const Layer& layer) {
  const uint32_t terms = layer.node.number("every") / layer.node.number("dim");
  return graph.op("Div", {sum(graph, layer), graph.number(static_cast<float>(terms))});
}

Value weight_multiply(GraphWriter& graph, const Layer& layer) {
  const Value column = reshape(graph, layer.inputs[0], {kBatch, layer.input_columns[0], 1});
  return flatten(graph, graph.op("Mul", {column, layer.tensors.at("weight")}));
}

Value fm(GraphWriter& graph, const Layer& layer) {
  const Value fields = vectors(graph, layer);
  const Value total = sum_over(graph, fields, 1);
  const Value squares = sum_over(graph, graph.op("Mul", {fields, fields}), 1);
  return graph.op("Mul", {graph.op("Sub", {graph.op("Mul", {total, total}), squares}), graph.number(0.5F)});
}

Value interaction(GraphWriter& graph, const Layer& layer) {
  const int64_t count = layer.input_columns[0] / layer.node.number("dim");
  Numbers below_diagonal;
  for (int64_t row = 1; row < count; ++row) {
    for (int64_t column = 0; column < row; ++column) below_diagonal.push_back(row * count + column);
  }
  const Value fields = vectors(graph, layer);
  const Value products = graph.op("MatMul", {fields, graph.op("Transpose", {fields}, {{"perm", Numbers{0, 2, 1}}})});
  return graph.op("Gather", {flatten(graph, products), graph.integers(below_diagonal)}, {{"axis", int64_t{1}}});
}

}  // namespace

Value add_layer(GraphWriter& graph, const Layer& layer) {
  static const std::map<std::string, std::string> kOperators{
      {"add", "Sum"},         {"dropout", "Identity"}, {"multiply", "Mul"}, {"relu", "Relu"},
      {"sigmoid", "Sigmoid"}, {"softmax", "Softmax"},  {"subtract", "Sub"}};
  static const std::map<std::string, Value (*)(GraphWriter&, const Layer&)> kComposites{
      {"batch_norm", batch_norm},          {"bias", bias},     {"concat", concat}, {"cross", cross}, {"fm", fm},
      {"interaction", interaction},        {"linear", linear}, {"mean", mean},     {"slice", slice}, {"sum", sum},
      {"weight_multiply", weight_multiply}};
  const LayerConfig& config = layer.node.config;
  if (const auto plain = kOperators.find(config.type); plain != kOperators.end()) {
    return graph.op(plain->second, layer.inputs);
  }
  const auto composite = kComposites.find(config.type);
  if (composite == kComposites.end()) {
    throw Error("the layer {} has the type {}, which has no ONNX form; export safetensors", quote(config.name),
                config.type);
  }
  return composite->second(graph, layer);
}

}  // namespace cistern::convert::onnx
