find_package(ZLIB REQUIRED)
cistern_test(data LIBRARIES cistern_data cistern_parquet ZLIB::ZLIB PkgConfig::zstd LABELS sanitize)
