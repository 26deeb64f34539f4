cistern_test(job LIBRARIES cistern_job LABELS sanitize)
