#include "tests/ps/store/faulty_file_system.h"

#include <filesystem>
#include <fstream>

namespace cistern::ps {

struct FaultyFileSystem::Node {
  bool is_folder = false;
  std::string content;
  size_t synced_bytes = 0;
  std::map<std::string, NodePointer> entries;  // A removed one is null.
  std::map<std::string, NodePointer> synced_entries;
};

class FaultyFileSystem::File : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  File(std::unique_ptr<FSWritableFile> real, FaultyFileSystem& owner, Path path)
      : FSWritableFileOwnerWrapper(std::move(real)), owner_(owner), path_(path), node_(owner.node_at(path)) {}

  IOStatus Append(const rocksdb::Slice& data, Options options, Context context) override {
    const auto write = [&] {
      if (owner_.room < static_cast<int64_t>(data.size())) {
        ++owner_.refused_writes;
        return IOStatus::NoSpace(path_);
      }
      owner_.room -= data.size();
      return target()->Append(data, options, context);
    };
    return owner_.change(path_, write, [&] { node_->content += data.ToStringView(); });
  }
  IOStatus Append(const rocksdb::Slice& data, Options options, const rocksdb::DataVerificationInfo&,
                  Context context) override {
    return Append(data, options, context);
  }
  IOStatus Sync(Options options, Context context) override { return Fsync(options, context); }
  IOStatus Fsync(Options, Context) override {
    return owner_.change(path_, nullptr,
                         [&] { node_->synced_bytes = owner_.ignores_file_syncs ? 0 : node_->content.size(); });
  }

 private:
  FaultyFileSystem& owner_;
  const std::string path_;
  const NodePointer node_;
};

class FaultyFileSystem::Folder : public rocksdb::FSDirectory {
 public:
  Folder(FaultyFileSystem& owner, Path path) : owner_(owner), path_(path) {}

  IOStatus Fsync(Options, Context) override {
    return owner_.change(path_, nullptr, [&] {
      Node& node = *owner_.node_at(path_);
      if (!owner_.ignores_folder_syncs) node.synced_entries = node.entries;
    });
  }

 private:
  FaultyFileSystem& owner_;
  const std::string path_;
};

class FaultyFileSystem::Reader : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  Reader(std::unique_ptr<FSRandomAccessFile> real, FaultyFileSystem& owner)
      : FSRandomAccessFileOwnerWrapper(std::move(real)), owner_(owner) {}

  IOStatus Read(uint64_t offset, size_t size, Options options, rocksdb::Slice* result, char* scratch,
                Context context) const override {
    if (owner_.before_read && !owner_.before_read()) return IOStatus::IOError("a planted fault");
    return target()->Read(offset, size, options, result, scratch, context);
  }
  IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, Options options, Context context) override {
    return FSRandomAccessFile::MultiRead(requests, count, options, context);  // NOLINT: so that each goes through Read.
  }

 private:
  FaultyFileSystem& owner_;
};

FaultyFileSystem::FaultyFileSystem(const std::string& root)
    : FileSystemWrapper(Default()), root_(root), top_(std::make_shared<Node>(Node{true})) {}

FaultyFileSystem::NodePointer& FaultyFileSystem::node_at(Path path) {
  NodePointer* node = &top_;
  for (const auto& name : std::filesystem::path(path).lexically_relative(root_)) {
    if (name != ".") node = &(*node)->entries[name];
  }
  return *node;
}

FaultyFileSystem::Image FaultyFileSystem::crash(const std::string& folder, double luck, Random& random) {
  const std::lock_guard lock(mutex_);
  Image image;
  const std::function<void(const Node&, const std::string&)> walk = [&](const Node& parent, const std::string& prefix) {
    for (const auto& [name, current] : parent.entries) {
      const auto synced = parent.synced_entries.find(name);
      const NodePointer node = random.uniform() < luck                 ? current
                               : synced == parent.synced_entries.end() ? nullptr
                                                                       : synced->second;
      if (!node || (prefix.empty() && name != folder)) continue;
      if (node->is_folder) {
        walk(*node, image.try_emplace(prefix + name + "/").first->first);
      } else {
        const size_t lucky_bytes =
            random.uniform() < luck ? random.below(node->content.size() - node->synced_bytes + 1) : 0;
        image[prefix + name] = node->content.substr(0, node->synced_bytes + lucky_bytes);
      }
    }
  };
  walk(*top_, "");
  return image;
}

void FaultyFileSystem::unpack(const Image& image, const std::string& folder) {
  for (const auto& [name, content] : image) {
    const auto path = std::filesystem::path(folder) / name;
    if (name.ends_with('/'))
      std::filesystem::create_directories(path);
    else
      std::ofstream(path, std::ios::binary) << content;
  }
}

rocksdb::IOStatus FaultyFileSystem::change(Path path, const std::function<IOStatus()>& real,
                                           const std::function<void()>& model) {
  if (before_change) before_change(path);
  const std::lock_guard lock(mutex_);
  IOStatus status = real ? real() : IOStatus();
  if (status.ok()) model();
  return status;
}

rocksdb::IOStatus FaultyFileSystem::NewWritableFile(Path path, const rocksdb::FileOptions& options,
                                                    std::unique_ptr<rocksdb::FSWritableFile>* file, Context context) {
  return change(
      path, [&] { return target()->NewWritableFile(path, options, file, context); },
      [&] {
        node_at(path) = std::make_shared<Node>();
        *file = std::make_unique<File>(std::move(*file), *this, path);
      });
}

rocksdb::IOStatus FaultyFileSystem::ReopenWritableFile(Path path, const rocksdb::FileOptions& options,
                                                       std::unique_ptr<rocksdb::FSWritableFile>* file,
                                                       Context context) {
  return change(
      path, [&] { return target()->ReopenWritableFile(path, options, file, context); },
      [&] { *file = std::make_unique<File>(std::move(*file), *this, path); });
}

rocksdb::IOStatus FaultyFileSystem::NewRandomAccessFile(Path path, const rocksdb::FileOptions& options,
                                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                                        Context context) {
  IOStatus status = target()->NewRandomAccessFile(path, options, file, context);
  if (status.ok()) *file = std::make_unique<Reader>(std::move(*file), *this);
  return status;
}

rocksdb::IOStatus FaultyFileSystem::NewDirectory(Path path, Options, std::unique_ptr<rocksdb::FSDirectory>* folder,
                                                 Context) {
  *folder = std::make_unique<Folder>(*this, path);
  return {};
}

rocksdb::IOStatus FaultyFileSystem::CreateDirIfMissing(Path path, Options options, Context context) {
  return change(
      path, [&] { return target()->CreateDirIfMissing(path, options, context); },
      [&] {
        if (!node_at(path)) node_at(path) = std::make_shared<Node>(Node{true});
      });
}

rocksdb::IOStatus FaultyFileSystem::DeleteFile(Path path, Options options, Context context) {
  return change(
      path, [&] { return target()->DeleteFile(path, options, context); }, [&] { node_at(path) = nullptr; });
}

rocksdb::IOStatus FaultyFileSystem::DeleteDir(Path path, Options options, Context context) {
  return change(
      path, [&] { return target()->DeleteDir(path, options, context); }, [&] { node_at(path) = nullptr; });
}

rocksdb::IOStatus FaultyFileSystem::RenameFile(Path from, Path to, Options options, Context context) {
  return change(
      to, [&] { return target()->RenameFile(from, to, options, context); },
      [&] { node_at(to) = std::move(node_at(from)); });
}

rocksdb::IOStatus FaultyFileSystem::LinkFile(Path from, Path to, Options options, Context context) {
  if (from.starts_with(other_device) != to.starts_with(other_device)) return IOStatus::NotSupported("another device");
  return change(
      to, [&] { return target()->LinkFile(from, to, options, context); }, [&] { node_at(to) = node_at(from); });
}

}  // namespace cistern::ps
