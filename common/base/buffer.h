#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace cistern {

/// Shared bytes in host memory. Copies are cheap and see the same bytes, so write only before handing one on.
class Buffer {
 public:
  Buffer() = default;
  /// Bytes that `owner` keeps alive.
  Buffer(std::shared_ptr<void> owner, void* data, size_t size) : owner_(std::move(owner)), data_(data), size_(size) {}

  /// Uninitialised, aligned to a cache line.
  static Buffer allocate(size_t bytes);
  static Buffer copy_of(const void* data, size_t bytes);
  template <typename T>
  static Buffer copy_of(std::span<T> values) {
    return copy_of(values.data(), values.size_bytes());
  }

  /// The start of the same memory.
  Buffer first(size_t bytes) const { return {owner_, data_, bytes}; }

  void* data() const { return data_; }
  size_t size() const { return size_; }
  std::string_view text() const { return {static_cast<const char*>(data_), size_}; }
  template <typename T>
  std::span<T> as() const {
    return {static_cast<T*>(data_), size_ / sizeof(T)};
  }

 private:
  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// Hands out Buffers and takes their memory back when the last copy dies, so that a steady state allocates no
/// tensor. Safe from any thread; a Buffer may outlive its pool.
class BufferPool {
 public:
  enum class Memory { kLendable, kPrivate };  ///< See shared_memory.h.

  /// At most `max_idle` blocks wait for reuse.
  explicit BufferPool(size_t max_idle = 16, Memory memory = Memory::kLendable);

  /// Uninitialised, aligned to a cache line.
  Buffer take(size_t bytes);

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace cistern
