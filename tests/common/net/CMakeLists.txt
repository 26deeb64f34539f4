cistern_test(net LIBRARIES cistern_net LABELS sanitize)
