cistern_test(base LIBRARIES cistern_base)
