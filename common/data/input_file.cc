#include "common/data/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"

namespace cistern::data {

// Without O_NONBLOCK, opening a named pipe would wait for its writer.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw BadInput("cannot open {}: {}", path_, last_system_error());
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw BadInput("{} is not a regular file; data is read more than once, so save it to a file first", path_);
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

size_t InputFile::read(uint64_t offset, void* destination, size_t bytes) const {
  size_t done = 0;
  while (done < bytes) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw BadInput("cannot read {}: {}", path_, last_system_error());
    if (count > 0) done += count;
  }
  return done;
}

std::string InputFile::read(uint64_t offset, size_t bytes) const {
  std::string content(bytes, '\0');
  content.resize(read(offset, content.data(), bytes));
  return content;
}

uint64_t InputFile::stamp() const {
  const uint64_t bytes = std::min<uint64_t>(size_, 16384);
  return hash_combine(hash_combine(size_, hash_bytes(read(0, bytes))), hash_bytes(read(size_ - bytes, bytes)));
}

void InputFile::fail_as_changed() const {
  throw BadInput("{} has changed since the job started, or differs between hosts; restore it or start again", path_);
}

}  // namespace cistern::data
