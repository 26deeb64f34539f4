# The ledger is a target of its own, so that a client links no RocksDB.
set(ledger_sources ledger.cc ledger_codec.cc)
add_library(cistern_ledger STATIC ${ledger_sources})
target_link_libraries(cistern_ledger PUBLIC cistern_job cistern_schema)

find_package(Boost REQUIRED CONFIG)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET GLOBAL rocksdb)
cistern_library(store FOLDERS disk memory optimizers
  PUBLIC cistern_ledger
  PRIVATE absl::cleanup Boost::headers PkgConfig::rocksdb PkgConfig::highway PkgConfig::xxhash)
list(TRANSFORM ledger_sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
get_target_property(sources cistern_store SOURCES)
list(REMOVE_ITEM sources ${ledger_sources})
set_target_properties(cistern_store PROPERTIES SOURCES "${sources}")
target_compile_definitions(cistern_store PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
