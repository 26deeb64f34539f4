# oneDNN's own CMake package asks for OpenCL, which only its GPU engine needs.
find_library(CISTERN_DNNL_LIBRARY dnnl REQUIRED)
find_path(CISTERN_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)

# The core does not refer to a GPU, so that a test can pair it with any back end.
cistern_library(nn_core FOLDERS cpu layers PUBLIC cistern_job
                PRIVATE PkgConfig::highway ${CISTERN_DNNL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(cistern_nn_core SYSTEM PRIVATE ${CISTERN_DNNL_INCLUDE_DIR})

add_subdirectory(cuda)

add_library(cistern_nn STATIC dispatch/make_model.cc)
target_link_libraries(cistern_nn PUBLIC cistern_nn_core cistern_nn_cuda)
