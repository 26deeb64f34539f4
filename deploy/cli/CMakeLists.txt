find_package(CLI11 REQUIRED)
cistern_library(cli FOLDERS commands
                PUBLIC cistern_coordinator cistern_server cistern_pipeline cistern_evaluator
                PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# Parsing arguments takes no time, and optimising CLI11 takes long.
set_source_files_properties(arguments.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(cistern program/main.cc)
target_link_libraries(cistern PRIVATE cistern_cli)
