cistern_library(metrics PUBLIC cistern_base PRIVATE cistern_schema)
