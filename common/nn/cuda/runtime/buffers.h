#pragma once

#include <array>
#include <functional>
#include <span>

#include "common/base/thread_pool.h"
#include "common/nn/cuda/runtime/context.h"

namespace cistern::nn::cuda {

/// Device memory, or pinned host memory, that only grows.
class GrowingBuffer {
 public:
  GrowingBuffer(Context& context, const char* purpose, bool pinned = false)
      : context_(context), purpose_(purpose), pinned_(pinned) {}

  /// Growing loses the content and moves the buffer, so nothing that uses it may be queued.
  void reserve(uint64_t bytes);

  template <typename T = float>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  void allocate(uint64_t bytes);

  Context& context_;
  const char* purpose_;
  bool pinned_;
  Owned<void> memory_;
  uint64_t capacity_ = 0;
};

/// Device memory with pinned memory through which to fill or read it, once in a step. A large copy goes in pieces, so
/// that the host works on one while the bus carries another. Copies are queued on Context::copies.
class StagedBuffer {
 public:
  StagedBuffer(Context& context, ThreadPool& workers, const char* purpose);

  void reserve(uint64_t device_bytes, uint64_t host_bytes);

  template <typename T = float>
  T* device() const {
    return device_.data<T>();
  }
  template <typename T = float>
  T* host() const {
    return host_.data<T>();
  }

  /// Sends what the caller has written to `host`.
  void upload_staged(uint64_t bytes);
  /// `values` go to the device from float `first`. They may be reused when this returns.
  void upload(std::span<const float> values, uint64_t first);

  /// Starts to fetch `count` floats from float `first`.
  void start_download(uint64_t first, uint64_t count);
  /// Waits for them, and copies them to `values` unless that is null.
  void finish_download(float* values, const std::function<void()>& watch);

 private:
  static constexpr size_t kMaxPieces = 8;

  template <typename Work>
  static void for_pieces(uint64_t floats, const Work& work);
  void copy_on_host(float* to, const float* from, uint64_t floats);

  Context& context_;
  ThreadPool& workers_;
  const std::string copying_;
  GrowingBuffer device_;
  GrowingBuffer host_;
  std::array<Event, kMaxPieces> arrived_;
  uint64_t downloading_ = 0;
};

}  // namespace cistern::nn::cuda
