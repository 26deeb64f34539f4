#pragma once

#include <rocksdb/db.h>

#include <memory>
#include <string>

namespace cistern::ps {

/// What the working database and a checkpoint's part have in common. Indexes and filters live in `cache`.
/// A file's checksum is the eight bytes of its Checksum.
rocksdb::Options row_options(const std::shared_ptr<rocksdb::Cache>& cache);

/// Throws Error.
std::unique_ptr<rocksdb::DB> open_database(const rocksdb::Options& options, const std::string& folder, bool read_only);

/// `file_system` without its syncs. Nothing is ever recovered from the working folder, and a checkpoint syncs the
/// files that it takes.
std::shared_ptr<rocksdb::FileSystem> without_syncs(const std::shared_ptr<rocksdb::FileSystem>& file_system);

}  // namespace cistern::ps
