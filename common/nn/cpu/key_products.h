#pragma once

#include <memory>
#include <vector>

#include "common/nn/backend.h"
#include "common/nn/cpu/key_uses.h"

namespace cistern::nn::cpu {

/// A linear layer's products with an embedding, taken once for each distinct key and not once for each of its uses.
/// Neither the embedding nor its gradient is ever written out. An object serves one layer.
class KeyProducts {
 public:
  /// Whether this way can be taken, and is the faster one. It depends on the shapes and the batch alone.
  static bool suits(const Step& step, const Embedding& embedding, const Linear& op);

  explicit KeyProducts(Workers& workers) : workers_(workers) {}

  /// Writes x weight^T to `op.y`. `finish(rows)` gets each tile while it is in the cache.
  void forward(const Step& step, const Embedding& embedding, const Linear& op,
               const std::function<void(Range rows)>& finish);
  /// From the gradient `dz` of that, in the same step: writes the weight's gradient, and adds to
  /// `row_gradients(table)`.
  void backward(const Linear& op, const Matrix& dz, const std::function<float*(size_t table)>& row_gradients);

 private:
  /// Some columns of x: those of a lookup, or those on one side of the embedding.
  struct Part {
    /// One row for each shared key, as zeros.
    Matrix clear_shared(uint32_t units);

    const Lookup* lookup = nullptr;
    Matrix rows;  ///< By key.
    uint32_t column = 0;
    KeyUses uses;
    std::shared_ptr<float> shared;  ///< The shared keys' products, or going backward their gradients.
    size_t shared_floats = 0;
  };

  void list_parts(const Step& step, const Embedding& embedding, const Linear& op);

  Workers& workers_;
  std::vector<Part> parts_;
};

}  // namespace cistern::nn::cpu
