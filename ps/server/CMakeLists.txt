cistern_library(server PUBLIC cistern_ps_client cistern_store PRIVATE absl::flat_hash_map)
