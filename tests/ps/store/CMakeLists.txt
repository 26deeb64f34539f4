cistern_test(store LIBRARIES cistern_store PkgConfig::rocksdb PkgConfig::highway LABELS sanitize)
