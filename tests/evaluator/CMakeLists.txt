add_subdirectory(metrics)
cistern_test(evaluator LIBRARIES cistern_evaluator)
