pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET yaml-cpp)
cistern_library(job PUBLIC cistern_base cistern_schema PRIVATE absl::strings PkgConfig::yaml_cpp)
