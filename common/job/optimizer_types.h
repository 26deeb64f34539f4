#pragma once

// One line for each optimizer: its name, and then its settings as {name, default, lowest, below}. A file in
// ps/store/optimizers defines make_NAME. The list is here because clients check a table's options and link no store.
// The defaults are PyTorch's, and Keras's for FTRL.
#define CISTERN_OPTIMIZER_TYPES(TYPE)                                                 \
  TYPE(adagrad, {"epsilon", 1e-10, 1e-30}, {"initial_accumulator", 0})                \
  TYPE(adam, {"beta1", 0.9, 0, 1}, {"beta2", 0.999, 0, 1}, {"epsilon", 1e-8, 1e-30})  \
  TYPE(adamw, {"beta1", 0.9, 0, 1}, {"beta2", 0.999, 0, 1}, {"epsilon", 1e-8, 1e-30}) \
  TYPE(average)                                                                       \
  TYPE(frozen)                                                                        \
  TYPE(ftrl, {"l1", 0}, {"l2", 0}, {"beta", 0}, {"initial_accumulator", 0.1})         \
  TYPE(momentum, {"momentum", 0.9, 0, 1})                                             \
  TYPE(nesterov, {"momentum", 0.9, 0, 1})                                             \
  TYPE(rowwise_adagrad, {"epsilon", 1e-10, 1e-30}, {"initial_accumulator", 0})        \
  TYPE(sgd)
