cistern_library(store PUBLIC cistern_job)
