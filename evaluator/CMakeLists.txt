add_subdirectory(metrics)
