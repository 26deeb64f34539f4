cistern_test(cuda_native LIBRARIES cistern_nn)
