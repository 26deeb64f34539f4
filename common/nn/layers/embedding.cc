#include <algorithm>

#include "common/nn/layers/factory.h"

namespace cistern::nn {
namespace {

class EmbeddingLayer final : public Layer {
 public:
  void forward(const Pass& pass) const override { pass.backend->gather(pass.lookups, pass.output); }
  void backward(const Pass& pass) const override { pass.backend->gather_backward(pass.lookups, pass.output_gradient); }
};

}  // namespace

std::unique_ptr<Layer> make_embedding_layer(LayerBuilder& builder) {
  builder.allow_options({"columns", "pooling"});
  const bool mean = builder.choice("pooling", {"mean", "sum"}) == "mean";
  const Job& job = builder.job();
  std::vector<std::string> sparse;
  sparse.reserve(job.data.sparse.size());
  for (const SparseColumn& column : job.data.sparse) sparse.push_back(column.name);

  LayerTraits& traits = builder.traits;
  for (const std::string& name : builder.list("columns", sparse)) {
    const uint32_t slot = std::ranges::find(sparse, name) - sparse.begin();
    if (slot == sparse.size()) builder.reject(unknown_name("sparse column", name, sparse));
    const uint32_t table = job.data.sparse[slot].table;
    const uint32_t dim = job.tables.at(table).dim;
    traits.lookups.push_back({slot, table, dim, static_cast<uint32_t>(traits.columns), mean});
    traits.columns += dim;
  }
  if (traits.lookups.empty()) builder.reject("an embedding needs at least one column from data.sparse");
  return std::make_unique<EmbeddingLayer>();
}

}  // namespace cistern::nn
