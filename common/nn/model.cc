#include "common/nn/model.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/nn/backend.h"
#include "common/nn/program.h"

namespace cistern::nn {
namespace {

void require_size(const char* what, uint64_t found, uint64_t wanted) {
  if (found != wanted) throw Error("the model needs {} {} for this batch, but was given {}", wanted, what, found);
}

// For each label, what is the same in every step.
std::vector<Loss> losses_of(const Job& job) {
  std::vector<Loss> losses;
  losses.reserve(job.data.labels.size());
  for (const LabelColumn& label : job.data.labels) {
    const auto weight = job.model.label_weights.find(label.name);
    losses.push_back({.squared = label.kind == LabelKind::kRegression,
                      .weight = weight == job.model.label_weights.end() ? 1 : static_cast<float>(weight->second),
                      .scale = 1 / static_cast<float>(job.train.batch_size)});
  }
  return losses;
}

class GraphModel final : public Model {
 public:
  GraphModel(const Job& job, Graph graph, std::unique_ptr<Backend> backend)
      : max_rows_(job.train.batch_size),
        dense_columns_(job.data.dense.size()),
        losses_(losses_of(job)),
        weighted_(!job.data.weight.empty()),
        slots_(job.data.sparse.size()),
        tables_(std::move(graph.tables)),
        weight_floats_(graph.weight_floats),
        program_(compile(std::move(graph.nodes), max_rows_)),
        backend_(std::move(backend)),
        activations_(backend_->allocate(program_.arena_floats)),
        table_starts_(tables_.size()),
        passes_(program_.stages.size()) {}

  double train(const data::Batch& batch, const Inputs& inputs, uint64_t seed, const Gradients& gradients) override {
    accept(batch, inputs);
    require_size("labels", batch.labels.size(), batch.rows * losses_.size());
    require_size("sample weights", batch.weights.size(), weighted_ ? batch.rows : 0);
    require_size("floats for row gradients", gradients.rows.size(), inputs.rows.size());
    require_size("floats for weight gradients", gradients.weights.size(), weight_floats_);
    if (batch.rows == 0) throw Error("the model cannot train on a batch with no rows");
    if (!gradients_) gradients_ = backend_->allocate(program_.arena_floats);

    forward({&batch, table_starts_, inputs, gradients, {}, seed}, true);
    take_losses(passes_.back());
    for (size_t index = passes_.size(); index-- > 0;) {
      const Stage& stage = program_.stages[index];
      if (stage.needs_gradient && !stage.is_absorbed) stage.node.layer->backward(passes_[index]);
    }
    return backend_->finish();
  }

  void score(const data::Batch& batch, const Inputs& inputs, std::span<float> logits) override {
    if (batch.rows == 0) return;
    accept(batch, inputs);
    const size_t outputs = batch.rows * losses_.size();
    if (logits.size() < outputs) require_size("floats for logits", logits.size(), outputs);
    forward({&batch, table_starts_, inputs, {}, logits.first(outputs)}, false);
    backend_->activate({}, passes_.back().output, packed(device_step_.logits, batch.rows, losses_.size()));
    backend_->finish();
  }

 private:
  // Checks the sizes, and finds where each table's rows start.
  void accept(const data::Batch& batch, const Inputs& inputs) {
    if (batch.rows > max_rows_) throw Error("a batch has {} rows, but train.batch_size is {}", batch.rows, max_rows_);
    require_size("dense values", batch.dense.size(), batch.rows * dense_columns_);
    require_size("slots", batch.slots.size(), slots_);
    require_size("segments", batch.segments.size(), tables_.size());
    for (const data::Slot& slot : batch.slots) {
      if (!slot.offsets.empty()) require_size("offsets in a slot", slot.offsets.size(), batch.rows + 1);
      require_size("ids in a slot", slot.ids.size(), slot.offsets.empty() ? batch.rows : slot.offsets.back());
    }
    uint64_t floats = 0;
    for (size_t table = 0; table < tables_.size(); ++table) {
      table_starts_[table] = floats;
      floats += uint64_t{batch.segments[table].count} * tables_[table].dim;
    }
    require_size("floats of embedding rows", inputs.rows.size(), floats);
    require_size("floats of weights", inputs.weights.size(), weight_floats_);
  }

  void forward(const Step& step, bool training) {
    device_step_ = backend_->begin(step);
    for (size_t index = 0; index < passes_.size(); ++index) {
      const Stage& stage = program_.stages[index];
      bind(stage, step.batch->rows, training, passes_[index]);
      if (!stage.is_absorbed) stage.node.layer->forward(passes_[index]);
    }
  }

  void take_losses(const Pass& last) {
    const Matrix labels = packed(device_step_.labels, last.output.rows, last.output.columns);
    for (uint32_t label = 0; label < losses_.size(); ++label) {
      Loss loss = losses_[label];
      loss.outputs = last.output.column_range(label, 1);
      loss.labels = labels.column_range(label, 1);
      loss.weights = weighted_ ? device_step_.sample_weights : nullptr;
      loss.gradient = last.output_gradient.column_range(label, 1);
      backend_->loss(loss);
    }
  }

  void bind(const Stage& stage, uint32_t rows, bool training, Pass& pass) {
    const auto view = [&](const std::shared_ptr<float>& arena, const Stage& of) {
      return Matrix{arena.get() + of.output_start, rows, static_cast<uint32_t>(of.node.traits.columns),
                    of.output_stride};
    };
    const Node& node = stage.node;
    pass.backend = backend_.get();
    pass.step = &device_step_;
    pass.training = training;
    pass.output = view(activations_, stage);
    pass.output_gradient = training ? view(gradients_, stage) : Matrix{};
    pass.lookups = node.traits.lookups;
    if (stage.embedding) {
      const Stage& embedding = program_.stages[*stage.embedding];
      const uint64_t first_column = embedding.output_start - program_.stages[node.inputs[0]].output_start;
      pass.embedding = {embedding.node.traits.lookups, static_cast<uint32_t>(first_column),
                        static_cast<uint32_t>(embedding.node.traits.columns)};
    }
    pass.activation = {node.traits.activation.relu, training ? node.traits.activation.dropout : Dropout{}};
    pass.saved = activations_.get() + stage.saved_start;
    pass.inputs.clear();
    pass.input_gradients.clear();
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Stage& input = program_.stages[node.inputs[index]];
      pass.inputs.push_back(view(activations_, input));
      pass.input_gradients.push_back(
          training && input.needs_gradient ? Sink{view(gradients_, input), stage.adds_to_input[index]} : Sink{});
    }
    pass.tensors.clear();
    for (const uint64_t start : node.tensor_starts) {
      pass.tensors.push_back(
          {device_step_.weights + start, training && !node.frozen ? device_step_.weight_gradients + start : nullptr});
    }
  }

  const uint32_t max_rows_;
  const uint64_t dense_columns_;
  const std::vector<Loss> losses_;
  const bool weighted_;
  const size_t slots_;
  const std::vector<TableSpec> tables_;
  const uint64_t weight_floats_;
  const Program program_;
  const std::unique_ptr<Backend> backend_;
  std::shared_ptr<float> activations_;
  std::shared_ptr<float> gradients_;
  std::vector<uint64_t> table_starts_;
  std::vector<Pass> passes_;
  DeviceStep device_step_;
};

}  // namespace

ModelPlan plan_model(const Job& job) {
  Graph graph = build_graph(job);
  ModelPlan plan;
  plan.summary = summarize(graph);
  plan.arena_floats = compile(std::move(graph.nodes), job.train.batch_size).arena_floats;
  plan.tables = std::move(graph.tables);
  plan.tensors = std::move(graph.tensors);
  plan.weight_floats = graph.weight_floats;
  plan.parameter_floats = graph.parameter_floats;
  return plan;
}

std::unique_ptr<Model> make_model(const Job& job, std::unique_ptr<Backend> backend) {
  return std::make_unique<GraphModel>(job, build_graph(job), std::move(backend));
}

}  // namespace cistern::nn
