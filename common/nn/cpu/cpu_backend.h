#pragma once

#include <map>
#include <vector>

#include "common/nn/backend.h"
#include "common/nn/cpu/kernels.h"
#include "common/nn/cpu/key_products.h"
#include "common/nn/cpu/memory.h"
#include "common/nn/cpu/workers.h"

namespace cistern::nn::cpu {

/// Runs each operation before it returns. Each pair of operations has its own source file.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(size_t threads) : workers_(threads) {}

  std::shared_ptr<float> allocate(size_t floats) override { return allocate_floats(floats); }
  DeviceStep begin(const Step& step) override;
  double finish() override;

  void gather(std::span<const Lookup> lookups, const Matrix& y) override;
  void gather_backward(std::span<const Lookup> lookups, const Matrix& dy) override;
  void activate(const Activation& activation, const Matrix& x, const Matrix& y) override;
  void activate_backward(const Activation& activation, const Matrix& y, const Matrix& dy, const Sink& dx) override;
  void linear(const Linear& op) override;
  void linear_backward(const Linear& op, const Matrix& dy, const Sink& dx) override;
  void gather_linear(const Embedding& embedding, const Linear& op) override;
  void gather_linear_backward(const Embedding& embedding, const Linear& op, const Matrix& dy, const Sink& dx) override;
  void cross(const Cross& op) override;
  void cross_backward(const Cross& op, const Matrix& dy, const Sink& dx) override;
  void batch_norm(const BatchNorm& op) override;
  void batch_norm_backward(const BatchNorm& op, const Matrix& dy, const Sink& dx) override;
  void pairs(const Pairs& op) override;
  void pairs_backward(const Pairs& op, const Matrix& dy, const Sink& dx) override;
  void product(const Product& op) override;
  void squash(const Squash& op) override;
  void loss(const Loss& op) override;

 private:
  void zero(std::span<float> values);
  /// Zeroes the table's gradients the first time in a step, so that they are in the cache when they are added to.
  float* row_gradients(size_t table);
  /// Turns `dy` into the gradient before the activation, and writes the bias's.
  void pass_back_activation(const Linear& op, const Matrix& dy);

  const Kernels& simd_ = kernels();
  Workers workers_;
  Step step_;
  double loss_ = 0;
  std::vector<uint8_t> is_zeroed_;                     ///< By table.
  std::vector<float> scratch_;                         ///< A few rows' worth, for the length of one operation.
  std::map<const Lookup*, KeyProducts> key_products_;  ///< By an embedding's first lookup.
};

}  // namespace cistern::nn::cpu
