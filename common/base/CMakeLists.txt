find_package(spdlog REQUIRED)
cistern_library(base PUBLIC fmt::fmt Threads::Threads PRIVATE spdlog::spdlog PkgConfig::xxhash)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS CISTERN_VERSION="${PROJECT_VERSION}")
