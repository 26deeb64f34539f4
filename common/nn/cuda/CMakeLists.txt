include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

if(CISTERN_HAS_CUDA)
  # Only the runtime is linked, statically, so the binary starts where no NVIDIA library is installed.
  cistern_library(nn_cuda_native FOLDERS system PRIVATE cistern_base CUDA::cudart_static ${CMAKE_DL_LIBS})
  cistern_cuda_architectures(architectures)
  string(JOIN "," architectures ${architectures})
  set_source_files_properties(system/platform.cc PROPERTIES COMPILE_DEFINITIONS
      "CISTERN_CUDA_ARCHITECTURES=${architectures};CISTERN_CUDA_LIBRARIES=\"${CUDAToolkit_LIBRARY_DIR}\"")
else()
  add_library(cistern_nn_cuda_native STATIC devices.cc absent/absent.cc)
  target_link_libraries(cistern_nn_cuda_native PRIVATE cistern_base)
endif()

# An executable with the property CISTERN_EMULATED_GPU gets the same source, built on the tests' emulation.
add_library(cistern_nn_cuda INTERFACE)
target_link_libraries(cistern_nn_cuda INTERFACE
    "$<IF:$<BOOL:$<TARGET_PROPERTY:CISTERN_EMULATED_GPU>>,cistern_nn_cuda_emulated,cistern_nn_cuda_native>")
