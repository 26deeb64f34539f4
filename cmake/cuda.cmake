# Finds the CUDA toolkit and sets CISTERN_HAS_CUDA. nvcc runs as a plain command: only the kernels need it, and this
# way any CMake can drive any toolkit.
set(CISTERN_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever a working nvcc is found")
set(CISTERN_CUDA_ARCHITECTURES "" CACHE STRING "Compute capabilities such as 80;90. Empty: all that nvcc supports")

# Sets `result` to what keeps the toolkit from building the back end, or to "".
function(cistern_find_cuda_problem result)
  if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(problem "no CUDA toolkit was found; put nvcc on PATH or set CUDAToolkit_ROOT")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12.0)
    set(problem "the toolkit is CUDA ${CUDAToolkit_VERSION}; install CUDA 12 or later")
  elseif(NOT CISTERN_WORKING_NVCC STREQUAL CUDAToolkit_NVCC_EXECUTABLE)
    set(probe "${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe.cu")
    file(WRITE "${probe}" "#include <cublasLt.h>\n")
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -E ${probe}
                    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE errors)
    if(failed)
      set(problem "nvcc needs cuBLAS's headers and a C++ compiler that it supports:\n${errors}")
    else()
      set(CISTERN_WORKING_NVCC ${CUDAToolkit_NVCC_EXECUTABLE} CACHE INTERNAL "")
    endif()
  endif()
  set(${result} "${problem}" PARENT_SCOPE)
endfunction()

# Sets `result` to the compute capabilities to build for, oldest first.
function(cistern_cuda_architectures result)
  set(architectures ${CISTERN_CUDA_ARCHITECTURES})
  if(NOT architectures)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE listed
                    COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[0-9]+" architectures "${listed}")
  endif()
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

# Compiles `source` into `target`: machine code for each architecture, and PTX for cards that are newer than all.
# The kernels need nothing that the oldest lacks, so its PTX serves them all and the front end runs once.
function(cistern_add_kernels target source)
  cistern_cuda_architectures(architectures)
  list(GET architectures 0 oldest)
  list(TRANSFORM architectures PREPEND sm_)
  string(JOIN "," codes ${architectures} compute_${oldest})
  get_filename_component(name ${source} NAME)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O2
            --expt-relaxed-constexpr -Wno-deprecated-gpu-targets -Xcompiler=-fPIC -Xfatbin=-compress-all
            --gpu-architecture=compute_${oldest} --gpu-code=${codes} -I${PROJECT_SOURCE_DIR}
            -MD -MF ${object}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    # ccache writes paths relative to where it runs, and CMake reads them as relative to this folder.
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    COMMENT "Building CUDA kernels ${source}"
    VERBATIM)
  target_sources(${target} PRIVATE ${object})
endfunction()

set(CISTERN_HAS_CUDA OFF)
if(CISTERN_CUDA)
  find_package(CUDAToolkit QUIET)
  cistern_find_cuda_problem(problem)
  if(NOT problem)
    set(CISTERN_HAS_CUDA ON)
    message(STATUS "Building the GPU back end with CUDA ${CUDAToolkit_VERSION}")
  elseif(CISTERN_CUDA STREQUAL "AUTO")
    message(STATUS "Building without the GPU back end: ${problem}")
  else()
    message(FATAL_ERROR "CISTERN_CUDA is on, but ${problem}")
  endif()
endif()
