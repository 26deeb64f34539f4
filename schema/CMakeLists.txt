file(GLOB schemas CONFIGURE_DEPENDS *.capnp)
set(CAPNPC_SRC_PREFIX "${PROJECT_SOURCE_DIR}")
set(CAPNPC_OUTPUT_DIR "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${CAPNPC_OUTPUT_DIR}")
capnp_generate_cpp(sources headers ${schemas})

add_library(cistern_schema STATIC ${sources})
target_include_directories(cistern_schema SYSTEM PUBLIC "$<BUILD_INTERFACE:${CAPNPC_OUTPUT_DIR}>")
target_link_libraries(cistern_schema PUBLIC CapnProto::capnp)
