find_package(Boost REQUIRED CONFIG COMPONENTS context)

# The shipped back end, kernels included, compiled as plain C++ against the headers in include/. It needs no toolkit.
set(backend "${PROJECT_SOURCE_DIR}/common/nn/cuda")
file(GLOB sources CONFIGURE_DEPENDS *.cc "${backend}/*.cc" "${backend}/runtime/*.cc")
add_library(cistern_nn_emulated STATIC ${sources})
target_include_directories(cistern_nn_emulated BEFORE PRIVATE include)
target_link_libraries(cistern_nn_emulated PUBLIC cistern_nn_core PRIVATE Boost::context)
set_source_files_properties(cublas.cc PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
