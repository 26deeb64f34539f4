#include "common/nn/cuda/runtime/buffers.h"

#include <algorithm>
#include <cstring>

#include "common/base/units.h"

namespace cistern::nn::cuda {

void GrowingBuffer::allocate(uint64_t bytes) {
  memory_ = pinned_ ? context_.allocate_pinned(bytes, purpose_) : context_.allocate(bytes, purpose_);
  capacity_ = bytes;
}

void GrowingBuffer::reserve(uint64_t bytes) {
  if (bytes <= capacity_) return;
  const bool outgrown = capacity_ > 0;
  memory_.reset();
  capacity_ = 0;
  try {
    // What has outgrown its plan will do so again.
    if (outgrown) return allocate(bytes + bytes / 4);
  } catch (const OutOfMemory&) {
    // The exact size may still fit.
  }
  allocate(bytes);
}

StagedBuffer::StagedBuffer(Context& context, ThreadPool& workers, const char* purpose)
    : context_(context),
      workers_(workers),
      copying_(fmt::format("copying {}", purpose)),
      device_(context, purpose),
      host_(context, purpose, true) {}

void StagedBuffer::reserve(uint64_t device_bytes, uint64_t host_bytes) {
  device_.reserve(device_bytes);
  host_.reserve(host_bytes);
}

template <typename Work>
void StagedBuffer::for_pieces(uint64_t floats, const Work& work) {
  const uint64_t size = round_up(divide_up(floats, kMaxPieces), kMiB / sizeof(float));
  for (uint64_t piece = 0; piece * size < floats; ++piece)
    work(piece, piece * size, std::min(size, floats - piece * size));
}

void StagedBuffer::copy_on_host(float* to, const float* from, uint64_t floats) {
  constexpr uint64_t kTask = 256 * kKiB / sizeof(float);
  workers_.for_each(divide_up(floats, kTask), [&](size_t task, size_t /*worker*/) {
    std::memcpy(to + task * kTask, from + task * kTask, std::min(kTask, floats - task * kTask) * sizeof(float));
  });
}

void StagedBuffer::upload_staged(uint64_t bytes) {
  if (bytes == 0) return;
  context_.check(cudaMemcpyAsync(device(), host(), bytes, cudaMemcpyHostToDevice, context_.copies()), copying_);
}

void StagedBuffer::upload(std::span<const float> values, uint64_t first) {
  for_pieces(values.size(), [&](size_t /*piece*/, uint64_t start, uint64_t count) {
    copy_on_host(host() + start, values.data() + start, count);
    context_.check(cudaMemcpyAsync(device() + first + start, host() + start, count * sizeof(float),
                                   cudaMemcpyHostToDevice, context_.copies()),
                   copying_);
  });
}

void StagedBuffer::start_download(uint64_t first, uint64_t count) {
  downloading_ = count;
  for_pieces(count, [&](size_t piece, uint64_t start, uint64_t floats) {
    if (!arrived_[piece]) arrived_[piece] = context_.make_event();
    context_.check(cudaMemcpyAsync(host() + start, device() + first + start, floats * sizeof(float),
                                   cudaMemcpyDeviceToHost, context_.copies()),
                   copying_);
    context_.check(cudaEventRecord(arrived_[piece].get(), context_.copies()), copying_);
  });
}

void StagedBuffer::finish_download(float* values, const std::function<void()>& watch) {
  for_pieces(downloading_, [&](size_t piece, uint64_t start, uint64_t count) {
    context_.wait(arrived_[piece].get(), watch);
    if (values != nullptr) copy_on_host(values + start, host() + start, count);
  });
}

}  // namespace cistern::nn::cuda
