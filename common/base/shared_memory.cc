#include "common/base/shared_memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <random>
#include <vector>

namespace cistern::shared_memory {
namespace {

/// Starts a segment. The bytes follow on a page of their own, whatever the size of pages.
struct Head {
  uint64_t token = 0;
  std::atomic<uint64_t> loans = 0;
  std::atomic<bool> is_retired = false;  ///< Its owner will not write it again.
};
constexpr size_t kHeadBytes = size_t{64} << 10;

/// A segment, for as long as it is attached here.
class Segment {
 public:
  /// Null if the system refuses.
  static std::shared_ptr<Segment> create(size_t bytes) {
    const int number = ::shmget(IPC_PRIVATE, kHeadBytes + bytes, IPC_CREAT | S_IRUSR | S_IWUSR);
    if (number < 0) return nullptr;
    auto segment = attach(number);
    ::shmctl(number, IPC_RMID, nullptr);  // Linux still lets others attach it.
    std::random_device entropy;
    if (segment) new (&segment->head()) Head{uint64_t{entropy()} << 32 | entropy()};
    return segment;
  }

  static std::shared_ptr<Segment> attach(int number) {
    void* start = ::shmat(number, nullptr, 0);
    if (reinterpret_cast<intptr_t>(start) == -1) return nullptr;
    auto segment = std::make_shared<Segment>(number, static_cast<std::byte*>(start));
    shmid_ds status{};
    if (::shmctl(number, IPC_STAT, &status) != 0 || status.shm_segsz <= kHeadBytes) return nullptr;
    segment->size = status.shm_segsz - kHeadBytes;
    ::madvise(start, status.shm_segsz, MADV_DONTFORK);
    return segment;
  }

  Segment(int id, std::byte* start) : number(id), data(start + kHeadBytes) {}
  ~Segment() {
    if (is_attached()) ::shmdt(&head());
  }
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  /// False in a forked child.
  bool is_attached() const { return process_ == ::getpid(); }
  Head& head() const { return *reinterpret_cast<Head*>(data - kHeadBytes); }

  const int number;
  std::byte* const data;
  size_t size = 0;

 private:
  const pid_t process_ = ::getpid();
};

uint64_t find_realm() {
  struct stat status {};
  return ::stat("/proc/self/ns/ipc", &status) == 0 ? status.st_ino : 0;
}

struct Lent {
  Buffer buffer;
  std::shared_ptr<Segment> segment;
  Time at;
};

struct Borrowed {
  std::shared_ptr<Segment> segment;
  Time at;
};

/// No Buffer may die while the mutex is held, since its pool comes back here.
struct Books {
  /// The own segment that holds these bytes, or null.
  std::shared_ptr<Segment> own_segment_of(const Buffer& buffer) const {
    const auto* start = static_cast<const std::byte*>(buffer.data());
    const auto after = own.upper_bound(start);
    if (after == own.begin()) return nullptr;
    const auto& segment = std::prev(after)->second;
    return start < segment->data + segment->size ? segment : nullptr;
  }

  const uint64_t realm = find_realm();
  std::atomic<bool> is_allowed = true;
  std::atomic<bool> has_neighbours = false;

  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<Segment>> own;
  std::map<int, Lent> lent;               // By segment.
  std::map<uint64_t, Borrowed> borrowed;  // By token.
};

// They are never destroyed: buffers may outlive `main`, and a forked child may find the mutex locked.
Books& books() {
  static Books* current = [] {
    ::pthread_atfork(nullptr, nullptr, [] { current = new Books; });
    return new Books;
  }();
  return *current;
}

std::shared_ptr<Segment> attach_lent(const Loan& loan) {
  auto segment = Segment::attach(static_cast<int>(loan.segment));
  if (!segment || segment->head().token != loan.token) return nullptr;
  ::mprotect(segment->data, segment->size, PROT_READ);
  return segment;
}

}  // namespace

uint64_t realm() {
  const Books& all = books();
  return all.is_allowed ? all.realm : 0;
}

void allow(bool allowed) { books().is_allowed = allowed; }

bool meet(uint64_t other_realm) {
  if (other_realm == 0 || other_realm != realm()) return false;
  books().has_neighbours = true;
  return true;
}

Buffer allocate(size_t bytes) {
  if (bytes < kSmallestBytes) return Buffer::allocate(bytes);
  Books& all = books();
  if (!all.has_neighbours || realm() == 0) return Buffer::allocate(bytes);
  const std::lock_guard lock(all.mutex);
  const auto segment = all.own.size() < kMaxSegments ? Segment::create(bytes) : nullptr;
  if (!segment) return Buffer::allocate(bytes);
  all.own.emplace(segment->data, segment);
  const auto retire = [&all, segment](void*) {
    if (!segment->is_attached()) return;
    segment->head().is_retired = true;
    const std::lock_guard retiring(all.mutex);
    all.own.erase(segment->data);
  };
  return {std::shared_ptr<void>(segment->data, retire), segment->data, bytes};
}

bool may_reuse(const Buffer& block) {
  if (block.size() < kSmallestBytes) return true;
  Books& all = books();
  const std::lock_guard lock(all.mutex);
  const auto segment = all.own_segment_of(block);
  return !segment || !segment->head().is_retired;
}

std::optional<Loan> lend(const Buffer& buffer, Time now) {
  if (buffer.size() == 0) return std::nullopt;
  Books& all = books();
  Lent earlier;
  const std::lock_guard lock(all.mutex);
  const auto segment = all.own_segment_of(buffer);
  if (!segment) return std::nullopt;
  ++segment->head().loans;
  earlier = std::exchange(all.lent[segment->number], {buffer, segment, now});
  const auto offset = static_cast<uint64_t>(static_cast<std::byte*>(buffer.data()) - segment->data);
  return Loan{segment->head().token, segment->number, offset, buffer.size()};
}

std::optional<Buffer> borrow(const Loan& loan, Time now) {
  Books& all = books();
  const std::lock_guard lock(all.mutex);
  const auto known = all.borrowed.find(loan.token);
  const auto segment = known != all.borrowed.end() ? known->second.segment : attach_lent(loan);
  if (!segment) return std::nullopt;
  if (loan.offset % alignof(uint64_t) != 0 || loan.offset > segment->size || loan.size > segment->size - loan.offset)
    return std::nullopt;
  all.borrowed[loan.token] = {segment, now};
  const auto give_back = [segment](void*) {
    if (segment->is_attached()) --segment->head().loans;
  };
  return Buffer(std::shared_ptr<void>(segment->data, give_back), segment->data + loan.offset, loan.size);
}

Buffer make_private(const Buffer& buffer) {
  Books& all = books();
  std::unique_lock lock(all.mutex);
  const auto* start = static_cast<const std::byte*>(buffer.data());
  const bool is_shared = all.own_segment_of(buffer) || std::ranges::any_of(all.borrowed, [start](const auto& each) {
                           const Segment& segment = *each.second.segment;
                           return start >= segment.data && start < segment.data + segment.size;
                         });
  lock.unlock();
  return is_shared ? Buffer::copy_of(start, buffer.size()) : buffer;
}

void tidy(Time now) {
  Books& all = books();
  std::vector<Lent> ended;
  const std::lock_guard lock(all.mutex);
  for (auto each = all.lent.begin(); each != all.lent.end();) {
    Head& head = each->second.segment->head();
    const bool is_out = head.loans > 0;
    if (is_out && now - each->second.at < kLongestLoan) {
      ++each;
      continue;
    }
    if (is_out) head.is_retired = true;
    ended.push_back(std::move(all.lent.extract(each++).mapped()));
  }
  std::erase_if(all.borrowed, [&](const auto& each) {
    const auto& [segment, at] = each.second;
    return segment.use_count() == 1 && (segment->head().is_retired || now - at >= kLongestIdle || !all.is_allowed);
  });
}

}  // namespace cistern::shared_memory
