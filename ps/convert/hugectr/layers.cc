#include "ps/convert/hugectr/layers.h"

#include <cmath>

#include "common/base/text.h"
#include "common/nn/operations.h"

namespace cistern::hugectr {
namespace {

using nn::kBatchNormEpsilon;

constexpr uint64_t kMaxCrossLayers = 64;

/// A layer of HugeCTR's while it is translated.
struct Layer {
  Field field;
  std::string name;  // That of its first top.
  std::vector<Tensor> inputs;
  Network& network;
  Crosses& crosses;
  Translation& out;
  std::map<uint32_t, Cell>& logits;  // By label.

  const Tensor& input() const {
    if (inputs.size() != 1) field.at("bottom").fail("must name one tensor, not {}", inputs.size());
    return inputs.front();
  }

  const Tensor& one_row(const Tensor& tensor) const {
    if (tensor.rows() != 1) {
      field.fail("reads {} rows of {} for each example; Cistern's takes one, so reshape them to leading_dim {}",
                 tensor.rows(), tensor.width, tensor.cells.size());
    }
    return tensor;
  }

  /// In mixed precision some layers have more tops, which carry only what their backward pass needs.
  void yield(const Tensor& tensor) const {
    for (const Field& top : field.at("top").items()) network.define(top, tensor);
  }
};

Tensor shaped(Tensor tensor, uint64_t width, bool has_slots) {
  tensor.width = width;
  tensor.has_slots = has_slots;
  return tensor;
}

void append(std::vector<Cell>& cells, const Tensor& tensor, uint64_t first, uint64_t count) {
  const auto part = std::span(tensor.cells).subspan(first, count);
  cells.insert(cells.end(), part.begin(), part.end());
}

// Whether `axis` is the last one of `tensor`. The only other choice is that of its slots.
bool is_last_axis(const Layer& layer, const Tensor& tensor) {
  const uint64_t last = tensor.has_slots ? 2 : 1;
  const auto axis = layer.field.find("axis");
  return (axis ? axis->whole(1, last) : 1) == last;
}

void cast(const Layer& layer) { layer.yield(layer.input()); }

void reshape(const Layer& layer) {
  const Tensor& input = layer.input();
  if (const auto selected = layer.field.find("selected")) {
    Tensor chosen;
    for (const Field& slot : selected->items()) {
      layer.network.spend(input.width);
      append(chosen.cells, input, slot.whole(0, input.rows() - 1) * input.width, input.width);
    }
    return layer.yield(shaped(chosen, chosen.cells.size(), false));
  }
  const uint64_t width = layer.field.at("leading_dim").whole(1, kMaxColumns);
  const auto time_step = layer.field.find("time_step");
  const uint64_t rows = time_step ? time_step->whole(0, kMaxColumns) : 0;
  if (input.cells.size() % width != 0 || (rows > 0 && rows * width != input.cells.size())) {
    layer.field.fail("cannot cut an example's {} values into {}rows of {}", input.cells.size(),
                     rows > 0 ? fmt::format("{} ", rows) : "", width);
  }
  layer.yield(shaped(input, width, rows > 0));
}

void slice(const Layer& layer) {
  const Tensor& input = layer.input();
  const std::vector<Field> ranges = layer.field.at("ranges").items();
  const std::vector<Field> tops = layer.field.at("top").items();
  if (ranges.size() != tops.size()) layer.field.fail("has {} ranges for {} tops", ranges.size(), tops.size());
  for (size_t index = 0; index < ranges.size(); ++index) {
    const std::vector<Field> ends = ranges[index].items();
    if (ends.size() != 2) ranges[index].fail("must be a start and an end");
    const uint64_t first = ends[0].whole(0, input.width - 1);
    const uint64_t count = ends[1].whole(first + 1, input.width) - first;
    Tensor part{count == input.width ? input.name : "", {}, count, input.has_slots};
    for (uint64_t row = 0; row < input.rows(); ++row) append(part.cells, input, row * input.width + first, count);
    layer.network.define(tops[index], std::move(part));
  }
}

void concat(const Layer& layer) {
  const Tensor& first = layer.inputs.front();
  const bool side_by_side = is_last_axis(layer, first);
  Tensor joined{.width = side_by_side ? 0 : first.width, .has_slots = first.has_slots};
  for (const Tensor& input : layer.inputs) {
    if (input.has_slots != first.has_slots ||
        (side_by_side ? input.rows() != first.rows() : input.width != first.width)) {
      layer.field.fail("joins tensors of different shapes; is a Reshape missing?");
    }
    if (side_by_side) joined.width += input.width;
  }
  const uint64_t pieces = side_by_side ? first.rows() : 1;
  for (uint64_t piece = 0; piece < pieces; ++piece) {
    for (const Tensor& input : layer.inputs) {
      const uint64_t count = input.cells.size() / pieces;
      append(joined.cells, input, piece * count, count);
    }
  }
  layer.yield(joined);
}

void elementwise(const Layer& layer, const char* type, const std::vector<Tensor>& inputs,
                 Network::LayerOptions options = {}) {
  const Tensor& first = inputs.front();
  for (const Tensor& input : inputs) {
    if (input.cells.size() == first.cells.size()) continue;
    layer.field.fail("reads tensors of {} and of {} values", first.cells.size(), input.cells.size());
  }
  layer.yield(shaped(layer.network.add(layer.name, type, inputs, first.cells.size(), std::move(options)), first.width,
                     first.has_slots));
}

void relu(const Layer& layer) { elementwise(layer, "relu", {layer.input()}); }
void sigmoid(const Layer& layer) { elementwise(layer, "sigmoid", {layer.input()}); }
void softmax(const Layer& layer) { elementwise(layer, "softmax", {layer.one_row(layer.input())}); }
void add(const Layer& layer) { elementwise(layer, "add", layer.inputs); }
void subtract(const Layer& layer) { elementwise(layer, "subtract", layer.inputs); }

void multiply(const Layer& layer) {
  Tensor product = layer.inputs.front();
  for (size_t index = 1; index + 1 < layer.inputs.size(); ++index) {
    const Tensor& next = layer.inputs[index];
    if (next.cells.size() != product.cells.size()) layer.field.fail("reads tensors of different sizes");
    product = shaped(layer.network.add(layer.name + "_part", "multiply", {product, next}, next.cells.size()),
                     next.width, next.has_slots);
  }
  if (layer.inputs.size() == 1) layer.field.at("bottom").fail("must name at least two tensors");
  elementwise(layer, "multiply", {product, layer.inputs.back()});
}

void dropout(const Layer& layer) {
  const auto rate = layer.field.find("rate");
  // HugeCTR writes a float with the digits of a double.
  const auto share = static_cast<float>(rate ? rate->number(0, 0.999999) : 0.5);
  elementwise(layer, "dropout", {layer.input()}, {{"rate", {fmt::format("{}", share)}}});
}

void reduce(const Layer& layer, const char* type) {
  const Tensor& input = layer.input();
  if (is_last_axis(layer, input)) {
    return layer.yield(
        shaped(layer.network.add(layer.name, type, {input}, input.rows(), {{"every", option(input.width)}}), 1,
               input.has_slots));
  }
  layer.yield(shaped(layer.network.add(layer.name, type, {input}, input.width, {{"dim", option(input.width)}}),
                     input.width, true));
}

void reduce_sum(const Layer& layer) { reduce(layer, "sum"); }
void reduce_mean(const Layer& layer) { reduce(layer, "mean"); }

// Takes the next matrix of the dense model, which has a row for each input.
Tensor project(const Layer& layer, const std::string& name, Tensor input, uint64_t units, bool has_bias) {
  DensePiece matrix{.rows = input.cells.size(), .columns = units, .transposed = true};
  for (uint32_t row = 0; row < input.cells.size(); ++row) {
    if (input.cells[row].source == Cell::kPadding) matrix.dropped_rows.push_back(row);
  }
  std::erase_if(input.cells, [](const Cell& cell) { return cell.source == Cell::kPadding; });
  Network::LayerOptions options{{"units", option(units)}};
  if (!has_bias) options["bias"] = {"false"};
  const Tensor output = layer.network.add(name, "linear", {input}, units, options);
  matrix.tensor = output.name + ".weight";
  layer.out.pieces.push_back(std::move(matrix));
  return shaped(output, units, input.has_slots);
}

// The file has room for a bias even where it is not used.
Tensor linear(const Layer& layer, const std::string& name, const Tensor& input, uint64_t units, bool has_bias = true) {
  Tensor output = project(layer, name, layer.one_row(input), units, has_bias);
  layer.out.pieces.push_back({.tensor = has_bias ? output.name + ".bias" : "", .columns = units});
  return output;
}

Tensor activate(const Layer& layer, const Tensor& input, const std::optional<Field>& activation) {
  const std::string kind = activation ? activation->text() : "Relu";
  if (kind == "None") return input;
  if (activation && kind != "Relu") activation->fail("must be Relu or None, not {}", quote(kind));
  return layer.network.add(input.name + "_relu", "relu", {input}, input.width);
}

uint64_t units_of(const Layer& layer) { return layer.field.at("fc_param").at("num_output").whole(1, kMaxColumns); }

void inner_product(const Layer& layer) { layer.yield(linear(layer, layer.name, layer.input(), units_of(layer))); }

void fused_inner_product(const Layer& layer) {
  layer.field.find("position");
  layer.yield(activate(layer, linear(layer, layer.name, layer.inputs.front(), units_of(layer)),
                       layer.field.find("activation")));
}

void mlp(const Layer& layer) {
  const Field settings = layer.field.at("mlp_param");
  settings.find("num_output");  // Written for every layer, and unused.
  const std::vector<Field> widths = settings.at("num_outputs").items();
  const auto setting = [&](const char* for_each, const char* for_all, size_t index) {
    auto common = settings.find(for_all);
    const auto list = settings.find(for_each);
    const std::vector<Field> own = list ? list->items() : std::vector<Field>();
    layer.network.spend(own.size());
    if (!list || own.empty()) return common;
    if (own.size() != widths.size()) list->fail("has {} items for {} layers", own.size(), widths.size());
    return std::optional(own[index]);
  };
  Tensor top = layer.inputs.front();
  for (size_t index = 0; index < widths.size(); ++index) {
    const auto bias = setting("biases", "use_bias", index);
    top = linear(layer, fmt::format("{}_{}", layer.name, index + 1), top, widths[index].whole(1, kMaxColumns),
                 !bias || bias->flag());
    top = activate(layer, top, setting("activations", "activation", index));
  }
  layer.yield(top);
}

void multi_cross(const Layer& layer) {
  const Tensor& input = layer.one_row(layer.input());
  const Field settings = layer.field.at("mc_param");
  const uint64_t depth = settings.at("num_layers").whole(1, kMaxCrossLayers);
  const auto stated = settings.find("projection_dim");
  if (!stated) layer.crosses.unstated_columns += depth * input.width;
  const uint64_t rank = stated ? stated->whole(0, kMaxColumns) : layer.crosses.rank;
  if (rank == 0) {
    const Tensor output = layer.network.add(layer.name, "cross", {input}, input.width, {{"layers", option(depth)}});
    for (uint64_t level = 0; level < depth; ++level) {
      layer.out.pieces.push_back({.tensor = output.name + ".weight", .columns = input.width});
      layer.out.pieces.push_back({.tensor = output.name + ".bias", .columns = input.width});
    }
    return layer.yield(output);
  }
  Tensor top = input;
  for (uint64_t level = 1; level <= depth; ++level) {
    const std::string name = fmt::format("{}_{}", layer.name, level);
    const Tensor mixed = linear(layer, name + "_up", project(layer, name + "_down", top, rank, false), input.width);
    const Tensor product = layer.network.add(name + "_product", "multiply", {input, mixed}, input.width);
    top = layer.network.add(name, "add", {product, top}, input.width);
  }
  layer.yield(top);
}

void batch_norm(const Layer& layer) {
  const Tensor& input = layer.one_row(layer.input());
  const double epsilon = layer.field.at("bn_param").at("eps").number(0, 1);
  const Tensor output = layer.network.add(layer.name, "batch_norm", {input}, input.width);
  layer.out.pieces.push_back({.tensor = output.name + ".weight", .columns = input.width});
  layer.out.pieces.push_back({.tensor = output.name + ".bias", .columns = input.width});
  const bool differs = std::abs(epsilon - kBatchNormEpsilon) > 1e-10;
  layer.out.batch_norms.push_back({output.name, input.width, differs ? float(epsilon - kBatchNormEpsilon) : 0});
  if (differs) {
    layer.out.notes.push_back(fmt::format("{} has eps {}: imported weights predict the same, but training uses {}",
                                          quote(layer.name), float(epsilon), kBatchNormEpsilon));
  }
  layer.yield(output);
}

void weight_multiply(const Layer& layer) {
  const Tensor& input = layer.one_row(layer.input());
  const Field listed = layer.field.at("weight_dims");
  const std::vector<Field> dims = listed.items();
  if (dims.size() != 2 || dims[0].whole(1, kMaxColumns) != input.width) {
    listed.fail("must be the input's width, {}, and a vector's", input.width);
  }
  const uint64_t dim = dims[1].whole(1, kMaxColumns);
  const Tensor output =
      layer.network.add(layer.name, "weight_multiply", {input}, input.width * dim, {{"dim", option(dim)}});
  layer.out.pieces.push_back({.tensor = output.name + ".weight", .columns = input.width * dim});
  layer.yield(output);
}

void fm_order2(const Layer& layer) {
  const Tensor& input = layer.one_row(layer.input());
  const uint64_t dim = layer.field.at("out_dim").whole(1, kMaxColumns);
  if (input.width % dim != 0) layer.field.fail("cannot cut {} values into vectors of {}", input.width, dim);
  layer.yield(layer.network.add(layer.name, "fm", {input}, dim, {{"dim", option(dim)}}));
}

// Gives its first input, the products of all pairs of vectors, and a zero.
void interaction(const Layer& layer) {
  if (layer.inputs.size() != 2 || layer.inputs[0].width != layer.inputs[1].width) {
    layer.field.at("bottom").fail("must name a vector and then an embedding of the same width");
  }
  Tensor output = layer.one_row(layer.inputs[0]);
  Tensor vectors{layer.name + "_vectors", output.cells, output.width};
  append(vectors.cells, layer.inputs[1], 0, layer.inputs[1].cells.size());
  const uint64_t pairs = vectors.rows() * (vectors.rows() - 1) / 2;
  append(output.cells,
         layer.network.add(layer.name + "_products", "interaction", {vectors}, pairs, {{"dim", option(output.width)}}),
         0, pairs);
  output.cells.push_back({Cell::kPadding});
  layer.yield({layer.name, output.cells, output.cells.size()});
}

void loss(const Layer& layer) {
  if (layer.inputs.size() != 2 || layer.inputs[0].cells.size() != layer.inputs[1].cells.size()) {
    layer.field.at("bottom").fail("must name logits and then as many labels");
  }
  for (size_t index = 0; index < layer.inputs[0].cells.size(); ++index) {
    const Cell label = layer.inputs[1].cells[index];
    if (label.source != Cell::kLabel) layer.field.at("bottom").fail("must end with a label");
    if (!layer.logits.emplace(label.column, layer.inputs[0].cells[index]).second) {
      layer.field.fail("is a second loss for one label");
    }
  }
}

const std::map<std::string, void (*)(const Layer&)>& translators() {
  static const std::map<std::string, void (*)(const Layer&)> kTranslators{
      {"Add", add},
      {"BatchNorm", batch_norm},
      {"BinaryCrossEntropyLoss", loss},
      {"Cast", cast},
      {"Concat", concat},
      {"Dropout", dropout},
      {"ElementwiseMultiply", multiply},
      {"FmOrder2", fm_order2},
      {"FusedInnerProduct", fused_inner_product},
      {"InnerProduct", inner_product},
      {"Interaction", interaction},
      {"MLP", mlp},
      {"MultiCross", multi_cross},
      {"MultiCrossEntropyLoss", loss},
      {"ReLU", relu},
      {"ReduceMean", reduce_mean},
      {"ReduceSum", reduce_sum},
      {"Reshape", reshape},
      {"Sigmoid", sigmoid},
      {"Slice", slice},
      {"Softmax", softmax},
      {"Sub", subtract},
      {"WeightMultiply", weight_multiply},
  };
  return kTranslators;
}

}  // namespace

std::vector<std::string> dense_layer_types() {
  std::vector<std::string> types;
  for (const auto& [type, translator] : translators()) types.push_back(type);
  return types;
}

void read_dense_layers(const Field& listed, const std::vector<Field>& layers, Crosses& crosses, Network& network,
                       Translation& out) {
  std::map<uint32_t, Cell> logits;
  for (const Field& field : layers) {
    const auto translator = translators().find(field.at("type").text());
    if (translator == translators().end()) field.fail("is a second layer of type Data");
    network.start(field);
    const std::vector<Field> tops = field.at("top").items();
    std::vector<Tensor> inputs;
    for (const Field& bottom : field.at("bottom").items()) inputs.push_back(network.find(bottom));
    if (inputs.empty() || tops.empty()) field.fail("needs a bottom and a top");
    // A graph for inference has a Sigmoid in place of the loss.
    const bool ends_inference = &field == &layers.back() && logits.empty() && translator->first == "Sigmoid";
    if (ends_inference) inputs.push_back(network.whole(Cell::kLabel, out.job.data.labels.size()));
    const Layer layer{field, tops.front().text(), std::move(inputs), network, crosses, out, logits};
    ends_inference ? loss(layer) : translator->second(layer);
  }

  if (logits.empty())
    listed.fail("has no loss and does not end with a Sigmoid, so nothing tells what the model predicts");
  std::vector<LabelColumn> labels;
  Tensor output{.name = "output", .width = logits.size()};
  for (const auto& [label, logit] : logits) {
    labels.push_back(out.job.data.labels[label]);
    output.cells.push_back(logit);
  }
  out.job.data.labels = std::move(labels);
  if (network.realize(output) == "dense") listed.fail("has no layer between the data and the loss");
}

}  // namespace cistern::hugectr
