#include "common/base/buffer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

#include "common/base/shared_memory.h"

namespace cistern {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr size_t kSmallestPooled = 32 << 10;

}  // namespace

Buffer Buffer::allocate(size_t bytes) {
  void* data = ::operator new(bytes, kAlignment);
  return {std::shared_ptr<void>(data, [](void* block) { ::operator delete(block, kAlignment); }), data, bytes};
}

Buffer Buffer::copy_of(const void* data, size_t bytes) {
  Buffer copy = allocate(bytes);
  if (bytes > 0) std::memcpy(copy.data(), data, bytes);
  return copy;
}

struct BufferPool::Shelf {
  size_t max_idle = 0;
  Buffer (*allocate)(size_t) = nullptr;
  std::mutex mutex;
  std::vector<Buffer> idle;  // Oldest first.

  Buffer take(size_t bytes) {
    const std::lock_guard lock(mutex);
    const auto fit = std::find_if(idle.rbegin(), idle.rend(), [bytes](const Buffer& block) {
      return block.size() >= bytes && block.size() <= 2 * bytes;
    });
    // The slack lets the next batch, which has a few more keys, use the same block.
    if (fit == idle.rend()) return allocate(bytes + bytes / 8);
    Buffer block = std::move(*fit);
    idle.erase(std::next(fit).base());
    return block;
  }

  void give_back(Buffer block) {
    if (!shared_memory::may_reuse(block)) return;
    const std::lock_guard lock(mutex);
    idle.push_back(std::move(block));
    if (idle.size() > max_idle) idle.erase(idle.begin());
  }
};

BufferPool::BufferPool(size_t max_idle, Memory memory) : shelf_(std::make_shared<Shelf>()) {
  shelf_->max_idle = max_idle;
  shelf_->allocate = memory == Memory::kLendable ? shared_memory::allocate : Buffer::allocate;
}

Buffer BufferPool::take(size_t bytes) {
  if (bytes < kSmallestPooled) return Buffer::allocate(bytes);
  Buffer block = shelf_->take(bytes);
  void* data = block.data();
  auto give_back = [shelf = shelf_, block = std::move(block)](void*) mutable { shelf->give_back(std::move(block)); };
  return {std::shared_ptr<void>(data, std::move(give_back)), data, bytes};
}

}  // namespace cistern
