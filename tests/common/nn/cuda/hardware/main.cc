#include <gtest/gtest.h>

#include <cstdio>

#include "common/nn/cuda/survey.h"

// Without a GPU it exits with the status that CTest is told means "skipped".
int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  const cistern::nn::cuda::Survey found = cistern::nn::cuda::survey();
  if (!found.gpus.empty()) return RUN_ALL_TESTS();
  std::printf("skipped: %s\n", found.problem.c_str());
  return 77;
}
