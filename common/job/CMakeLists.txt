cistern_library(job PUBLIC cistern_base cistern_schema)
