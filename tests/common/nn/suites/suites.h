#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>

#include "common/nn/backend.h"

/// The tests that every back end must pass. Link cistern_nn_suites and instantiate them with the macro below.
namespace cistern::nn::testing {

using BackendFactory = std::function<std::unique_ptr<Backend>(const Job& job)>;

/// Each layer, forward and backward, against the reference and finite differences.
class LayerSuite : public ::testing::TestWithParam<BackendFactory> {};

/// Whole graphs, and what a Model promises from one call to the next.
class ModelSuite : public ::testing::TestWithParam<BackendFactory> {};

}  // namespace cistern::nn::testing

/// At global scope. After the name comes anything that converts to a BackendFactory.
#define CISTERN_INSTANTIATE_BACKEND_SUITES(name, ...)                              \
  namespace cistern::nn::testing {                                                 \
  const BackendFactory k##name##Factory = __VA_ARGS__;                             \
  INSTANTIATE_TEST_SUITE_P(name, LayerSuite, ::testing::Values(k##name##Factory)); \
  INSTANTIATE_TEST_SUITE_P(name, ModelSuite, ::testing::Values(k##name##Factory)); \
  }                                                                                \
  static_assert(true)
