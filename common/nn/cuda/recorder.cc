#include "common/nn/cuda/recorder.h"

#include <algorithm>
#include <array>

namespace cistern::nn::cuda {

const char* name_of(const Operation& operation) {
  static constexpr std::array kNames = {"gather",
                                        "activation",
                                        "activation backward",
                                        "linear",
                                        "linear backward",
                                        "cross",
                                        "cross backward",
                                        "batch_norm",
                                        "batch_norm backward",
                                        "pairs",
                                        "pairs backward",
                                        "product",
                                        "sigmoid or softmax",
                                        "loss"};
  static_assert(kNames.size() == std::variant_size_v<Operation>);
  const auto* gather = std::get_if<Gather>(&operation);
  return gather != nullptr && gather->backward ? "gather backward" : kNames[operation.index()];
}

// It needs no earlier operation, and at the front it can run while the dense tensors travel.
void Recorder::gather(std::span<const Lookup> lookups, const Matrix& y) {
  const auto is_gather = [](const Operation& operation) { return std::holds_alternative<Gather>(operation); };
  operations_.emplace(std::ranges::find_if_not(operations_, is_gather),
                      Gather{lookups.data(), lookups.size(), y, false});
}

void Recorder::gather_backward(std::span<const Lookup> lookups, const Matrix& dy) {
  operations_.emplace_back(Gather{lookups.data(), lookups.size(), dy, true});
}

void Recorder::activate(const Activation& activation, const Matrix& x, const Matrix& y) {
  operations_.emplace_back(Activate{activation, x, y});
}

void Recorder::activate_backward(const Activation& activation, const Matrix& y, const Matrix& dy, const Sink& dx) {
  operations_.emplace_back(Backward<Activate>{{activation, {}, y}, dy, dx});
}

void Recorder::linear(const Linear& op) { operations_.emplace_back(op); }

void Recorder::linear_backward(const Linear& op, const Matrix& dy, const Sink& dx) {
  operations_.emplace_back(Backward<Linear>{op, dy, dx});
}

void Recorder::cross(const Cross& op) { operations_.emplace_back(op); }

void Recorder::cross_backward(const Cross& op, const Matrix& dy, const Sink& dx) {
  operations_.emplace_back(Backward<Cross>{op, dy, dx});
}

void Recorder::batch_norm(const BatchNorm& op) { operations_.emplace_back(op); }

void Recorder::batch_norm_backward(const BatchNorm& op, const Matrix& dy, const Sink& dx) {
  operations_.emplace_back(Backward<BatchNorm>{op, dy, dx});
}

void Recorder::pairs(const Pairs& op) { operations_.emplace_back(op); }

void Recorder::pairs_backward(const Pairs& op, const Matrix& dy, const Sink& dx) {
  operations_.emplace_back(Backward<Pairs>{op, dy, dx});
}

void Recorder::product(const Product& op) { operations_.emplace_back(op); }

void Recorder::squash(const Squash& op) { operations_.emplace_back(op); }

void Recorder::loss(const Loss& op) { operations_.emplace_back(op); }

}  // namespace cistern::nn::cuda
