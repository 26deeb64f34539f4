find_package(Boost REQUIRED CONFIG)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
cistern_library(net PUBLIC cistern_base cistern_schema PRIVATE Boost::headers PkgConfig::zmq)
