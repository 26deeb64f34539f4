#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/data/batch.h"
#include "common/job/job.h"
#include "common/nn/model.h"
#include "common/nn/operations.h"

namespace cistern::nn {

/// One step's data in host memory. It stays alive and untouched until Backend::finish returns.
struct Step {
  const data::Batch* batch = nullptr;      ///< At least one row; dense values, labels, weights and slots may be absent.
  std::span<const uint64_t> table_starts;  ///< For each table, the float of `inputs.rows` at which it starts.
  Inputs inputs;
  Gradients gradients;      ///< Empty when scoring.
  std::span<float> logits;  ///< [rows, labels]. Empty when training.
  uint64_t seed = 0;        ///< For dropout.
};

/// The same in device memory, valid until Backend::finish. What a Step left empty must not be used.
struct DeviceStep {
  const float* dense = nullptr;
  const float* labels = nullptr;
  const float* weights = nullptr;
  float* weight_gradients = nullptr;  ///< Starts as zeros.
  float* logits = nullptr;
  const float* sample_weights = nullptr;
};

/// The operations that layers are made of, on one device. A step is `begin`, operations, `finish`. Operations run in
/// the order of the calls, and may be only queued until `finish`. What changes from batch to batch (ids, table sizes,
/// the seed) arrives through `begin`, so batches with equal row counts make identical calls, which can be replayed.
/// Matrices hold fp32; a back end may multiply in the job's lower precision. An operation's outputs do not overlap
/// its inputs. One thread at a time may call, and a step stays on one thread.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Uninitialised device memory, aligned to 64 bytes, to be released before the back end. Never within a step.
  virtual std::shared_ptr<float> allocate(size_t floats) = 0;

  /// Brings a step's inputs to the device and zeroes both of its gradients there. Abandons an unfinished step.
  virtual DeviceStep begin(const Step& step) = 0;
  /// Brings the gradients and logits to the host and waits. Returns the sum of what `loss` saw, or 0.
  virtual double finish() = 0;

  /// Pools the step's embedding rows into `y`. `lookups` is in host memory and lives until `finish`.
  virtual void gather(std::span<const Lookup> lookups, const Matrix& y) = 0;
  /// Adds to the gradients of the step's embedding rows, summing over repeated keys.
  virtual void gather_backward(std::span<const Lookup> lookups, const Matrix& dy) = 0;

  /// y = activation(x). With the default Activation it is a copy.
  virtual void activate(const Activation& activation, const Matrix& x, const Matrix& y) = 0;
  /// `y` is read only under ReLU. `dx` is always wanted.
  virtual void activate_backward(const Activation& activation, const Matrix& y, const Matrix& dy, const Sink& dx) = 0;

  /// Each backward operation gets the arguments of its forward one, and may overwrite `dy`.
  virtual void linear(const Linear& op) = 0;
  virtual void linear_backward(const Linear& op, const Matrix& dy, const Sink& dx) = 0;

  /// Both in one. A back end may leave the embedding's columns of x and `dx` unwritten.
  virtual void gather_linear(const Embedding& embedding, const Linear& op) {
    gather(embedding.lookups, embedding.within(op.x));
    linear(op);
  }
  virtual void gather_linear_backward(const Embedding& embedding, const Linear& op, const Matrix& dy, const Sink& dx) {
    linear_backward(op, dy, dx);
    if (dx.wanted()) gather_backward(embedding.lookups, embedding.within(dx.matrix));
  }

  virtual void cross(const Cross& op) = 0;
  virtual void cross_backward(const Cross& op, const Matrix& dy, const Sink& dx) = 0;

  virtual void batch_norm(const BatchNorm& op) = 0;
  virtual void batch_norm_backward(const BatchNorm& op, const Matrix& dy, const Sink& dx) = 0;

  virtual void pairs(const Pairs& op) = 0;
  virtual void pairs_backward(const Pairs& op, const Matrix& dy, const Sink& dx) = 0;

  /// These two need no backward operation: their gradients are products.
  virtual void product(const Product& op) = 0;
  virtual void squash(const Squash& op) = 0;

  /// Adds a label's loss to the sum that `finish` returns, and writes its gradient.
  virtual void loss(const Loss& op) = 0;
};

/// Works in place on a Step's host memory. No result depends on `threads`.
std::unique_ptr<Backend> make_cpu_backend(size_t threads);

std::unique_ptr<Model> make_model(const Job& job, std::unique_ptr<Backend> backend);

}  // namespace cistern::nn
