#include "common/nn/shorthand.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace cistern::nn {
namespace {

using Names = std::vector<std::string>;

// Collects layers. Each method returns the name of the layer that holds its result.
class Sketch {
 public:
  explicit Sketch(const Job& job) : job_(job) {}

  std::string add(const std::string& name, const std::string& type, Names inputs,
                  std::map<std::string, Names> options = {}) {
    layers_.push_back({name, type, std::move(inputs), std::move(options), "model.type " + job_.model.type});
    return name;
  }

  std::string linear(const std::string& name, const std::string& input, uint32_t units) {
    return add(name, "linear", {input}, {{"units", {std::to_string(units)}}});
  }

  std::string concat(const std::string& name, const Names& inputs) {
    return inputs.size() == 1 ? inputs.front() : add(name, "concat", inputs);
  }

  std::string features() {
    Names parts;
    if (!job_.data.sparse.empty()) parts.push_back(add("embedding", "embedding", {}));
    if (!job_.data.dense.empty()) parts.emplace_back("dense");
    if (parts.empty()) throw BadInput("the model has nothing to read; name columns under data.sparse or data.dense");
    return concat("features", parts);
  }

  std::string mlp(std::string top) {
    const ModelConfig& model = job_.model;
    for (size_t index = 0; index < model.mlp.size(); ++index) {
      const auto numbered = [&](const char* type) { return fmt::format("{}{}", type, index + 1); };
      top = linear(numbered("linear"), top, model.mlp[index]);
      if (model.batch_norm) top = add(numbered("batch_norm"), "batch_norm", {top});
      top = add(numbered("relu"), "relu", {top});
      if (model.dropout == 0) continue;
      top = add(numbered("dropout"), "dropout", {top}, {{"rate", {fmt::format("{}", model.dropout)}}});
    }
    return top;
  }

  std::vector<LayerConfig> take() { return std::move(layers_); }

 private:
  const Job& job_;
  std::vector<LayerConfig> layers_;
};

std::vector<LayerConfig> dcn(const Job& job) {
  Sketch sketch(job);
  const std::string features = sketch.features();
  Names towers;
  if (job.model.cross_layers > 0) {
    towers.push_back(sketch.add("cross", "cross", {features}, {{"layers", {std::to_string(job.model.cross_layers)}}}));
  }
  if (!job.model.mlp.empty() || towers.empty()) towers.push_back(sketch.mlp(features));
  sketch.linear("output", sketch.concat("towers", towers), 1);
  return sketch.take();
}

}  // namespace

std::vector<LayerConfig> expand_model(const Job& job) {
  if (!job.model.layers.empty()) return job.model.layers;
  if (job.model.type == "dcn") return dcn(job);
  throw BadInput("unknown model.type {}; use dcn, or list layers under model.layers", quote(job.model.type));
}

}  // namespace cistern::nn
