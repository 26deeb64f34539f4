add_subdirectory(emulation)

# The tests that run on any GPU, emulated or real.
file(GLOB comparisons CONFIGURE_DEPENDS comparisons/*.cc)
add_library(cistern_gpu_comparisons OBJECT ${comparisons})
target_link_libraries(cistern_gpu_comparisons PUBLIC cistern_nn_core GTest::gtest)

cistern_test(cuda_emulated LIBRARIES cistern_gpu_comparisons cistern_nn_suites cistern_nn LABELS sanitize)
set_target_properties(cuda_emulated_test PROPERTIES CISTERN_EMULATED_GPU ON)
target_include_directories(cuda_emulated_test BEFORE PRIVATE emulation/include)

add_subdirectory(native)
get_target_property(has_cuda cistern_nn_cuda_native CISTERN_HAS_CUDA)
if(has_cuda)
  add_subdirectory(hardware)
endif()

# The whole command on emulated GPUs, for tests/cluster.
add_executable(cistern-emulated ${PROJECT_SOURCE_DIR}/deploy/cli/program/main.cc)
target_link_libraries(cistern-emulated PRIVATE cistern_cli)
set_target_properties(cistern-emulated PROPERTIES CISTERN_EMULATED_GPU ON)
