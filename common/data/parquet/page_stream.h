#pragma once

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "common/data/input_file.h"

namespace cistern::data {

/// Feeds one column's pages to Parquet's page reader, through one buffer. What it returns is valid until the next call.
class PageStream final : public arrow::io::InputStream {
 public:
  /// `Peek` gives one in so many of the bytes that are asked for.
  static constexpr uint32_t kPeekDivisor = 8;

  explicit PageStream(const InputFile& file) : file_(file) {}

  void seek(uint64_t offset) { offset_ = std::min(offset, file_.size()); }
  /// The page reader passes a page by reading it and dropping the result. This spares that one read.
  void drop_next_read() { dropping_ = true; }

  /// Only page headers are peeked at. Few need the 16 KiB that are asked for, and the page reader then asks for more.
  arrow::Result<std::string_view> Peek(int64_t bytes) override { return look(bytes / kPeekDivisor); }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    const std::string_view content = std::exchange(dropping_, false) ? "" : look(bytes);
    seek(offset_ + bytes);
    return std::make_shared<arrow::Buffer>(content);
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* destination) override {
    const size_t count = file_.read(offset_, destination, bytes);
    offset_ += count;
    return static_cast<int64_t>(count);
  }

  arrow::Result<int64_t> Tell() const override { return static_cast<int64_t>(offset_); }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  std::string_view look(uint64_t bytes) {
    bytes = std::min(bytes, file_.size() - offset_);
    if (offset_ < start_ || offset_ + bytes > start_ + filled_) {
      buffer_.resize(std::max(buffer_.size(), bytes));
      start_ = offset_;
      filled_ = file_.read(start_, buffer_.data(), bytes);
      if (filled_ < bytes) file_.fail_as_changed();
    }
    return {buffer_.data() + (offset_ - start_), bytes};
  }

  const InputFile& file_;
  uint64_t offset_ = 0;
  bool dropping_ = false;
  std::vector<char> buffer_;
  uint64_t start_ = 0;  ///< Of the buffer, in the file.
  size_t filled_ = 0;
};

}  // namespace cistern::data
