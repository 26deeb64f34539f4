# memory_store.cc and network.cc define ps::Store and log::write, so the linker leaves out the real ones.
cistern_test(simulation LIBRARIES cistern_coordinator cistern_server LABELS sanitize)
