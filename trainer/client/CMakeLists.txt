cistern_library(client PUBLIC cistern_ps_client PRIVATE absl::cleanup)
target_include_directories(cistern_client PUBLIC include)

# The library that is installed. It shows only what include/ declares.
include(GNUInstallDirs)
add_library(cistern_client_shared SHARED $<TARGET_OBJECTS:cistern_client>)
add_library(cistern::client ALIAS cistern_client_shared)
target_link_libraries(cistern_client_shared PRIVATE cistern_ps_client)
target_link_options(cistern_client_shared PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_compile_features(cistern_client_shared INTERFACE cxx_std_20)
target_include_directories(cistern_client_shared INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
set_target_properties(cistern_client_shared PROPERTIES
  OUTPUT_NAME cistern_client EXPORT_NAME client LINKER_LANGUAGE CXX
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
