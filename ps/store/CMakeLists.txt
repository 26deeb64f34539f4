# The ledger is a target of its own, so that a client links no RocksDB.
add_library(cistern_ledger STATIC ledger.cc ledger_codec.cc)
target_link_libraries(cistern_ledger PUBLIC cistern_job cistern_schema)
