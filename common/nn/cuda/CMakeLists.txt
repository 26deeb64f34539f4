include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

# This folder needs no CUDA header and runtime/ does. system/ is what the tests' emulation replaces, and absent/
# stands in for both without nvcc.
if(CISTERN_HAS_CUDA)
  # Only the runtime is linked, statically, so the binary starts where no NVIDIA library is installed.
  cistern_library(nn_cuda_native FOLDERS runtime system PUBLIC cistern_nn_core
                  PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  cistern_add_kernels(cistern_nn_cuda_native runtime/kernels.cu)
  cistern_cuda_architectures(architectures)
  string(JOIN "," architectures ${architectures})
  set_source_files_properties(system/platform.cc PROPERTIES COMPILE_DEFINITIONS
      "CISTERN_CUDA_ARCHITECTURES=${architectures};CISTERN_CUDA_LIBRARIES=\"${CUDAToolkit_LIBRARY_DIR}\"")
else()
  cistern_library(nn_cuda_native FOLDERS absent PUBLIC cistern_nn_core)
endif()
set_target_properties(cistern_nn_cuda_native PROPERTIES CISTERN_HAS_CUDA ${CISTERN_HAS_CUDA})

# An executable with the property CISTERN_EMULATED_GPU gets the same source, built on the tests' emulation.
add_library(cistern_nn_cuda INTERFACE)
target_link_libraries(cistern_nn_cuda INTERFACE
    "$<IF:$<BOOL:$<TARGET_PROPERTY:CISTERN_EMULATED_GPU>>,cistern_nn_emulated,cistern_nn_cuda_native>")
