#include "common/nn/cuda/runtime/team.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "common/base/text.h"
#include "common/nn/cuda/runtime/context.h"
#include "common/nn/cuda/survey.h"

namespace cistern::nn::cuda {
namespace {

constexpr const char* kAdvice = "NCCL_DEBUG=WARN shows more, and cistern doctor checks the limits that NCCL needs";

std::string checked_version(const nccl::Api& nccl) {
  int version = 0;
  if (nccl.get_version(&version) != nccl::kSuccess || version < nccl::kOldestVersion) {
    throw BadInput("libnccl.so.2 has the version code {}; install NCCL 2.14 or later", version);
  }
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

std::string nccl_version() { return checked_version(nccl::Api()); }

Team::Team(const std::vector<int>& cuda_indices, Duration deadline) : deadline_(deadline) {
  checked_version(nccl_);
  for (const int index : cuda_indices) members_.emplace_back().index = index;
  if (const nccl::Result result = nccl_.get_unique_id(&id_); result != nccl::kSuccess) {
    throw TeamFailure("NCCL cannot start: {}; {}", nccl_.get_error_string(result), kAdvice);
  }
}

// Nothing is in flight, and unlike an orderly end an abort does not wait for the other members.
Team::~Team() { abort(); }

void Team::together(ThreadPool& workers, const std::function<void(uint32_t)>& work) {
  for (Member& member : members_) member.working = true;
  workers.on_each_worker([&](size_t worker) {
    if (worker == 0) return supervise();
    try {
      work(worker - 1);
    } catch (...) {
      fail(std::current_exception());
    }
    const std::lock_guard lock(mutex_);
    members_[worker - 1].working = false;
    changed_.notify_all();
  });
  if (failure_) std::rethrow_exception(failure_);
}

// The deadline is kept here, since a member can be stuck in a call that waits for a hung collective.
void Team::supervise() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, deadline_,
                         [&] { return failure_ || std::ranges::none_of(members_, &Member::working); })) {
    const uint64_t least = std::ranges::min_element(members_, {}, &Member::meetings)->meetings;
    std::vector<std::string> late;
    for (const Member& member : members_) {
      if (member.meetings == least) late.push_back(fmt::format("cuda:{}", member.index));
    }
    failure_ = std::make_exception_ptr(
        TeamFailure("the group waited {} for {}; {}", format_duration(deadline_), cistern::join(late), kAdvice));
    changed_.notify_all();
  }
  if (!failure_) return;
  lock.unlock();
  if (!abort())
    throw Error("NCCL did not abort a failed group within {}; check nvidia-smi", format_duration(deadline_));
}

void Team::fail(std::exception_ptr failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  changed_.notify_all();
}

// All at once, since one member's abort may wait for another's. A thread that hangs is left behind.
bool Team::abort() {
  std::vector<std::future<void>> aborts;
  for (Member& member : members_) {
    const std::lock_guard lock(member.calling);
    if (member.communicator == nullptr) continue;
    std::packaged_task<void()> task(
        [call = nccl_.abort, index = member.index, communicator = std::exchange(member.communicator, nullptr)] {
          cudaSetDevice(index);
          call(communicator);
        });
    aborts.push_back(task.get_future());
    std::thread(std::move(task)).detach();
  }
  const Time limit = Clock::now() + deadline_;
  return std::ranges::all_of(aborts,
                             [&](const auto& done) { return done.wait_until(limit) == std::future_status::ready; });
}

void Team::meet(uint32_t rank) {
  std::unique_lock lock(mutex_);
  const uint64_t meeting = ++members_[rank].meetings;
  changed_.notify_all();
  changed_.wait(lock, [&] {
    return failure_ || std::ranges::all_of(members_, [&](const Member& member) { return member.meetings >= meeting; });
  });
}

// Returns false while the call is in progress.
bool Team::attempt(uint32_t rank, const char* name, const Call& call) {
  Member& member = members_[rank];
  const std::lock_guard calling(member.calling);
  if (const std::lock_guard lock(mutex_); failure_) throw TeamFailure("another member of the group failed");
  const nccl::Result result = call(member.communicator);
  if (result == nccl::kSuccess || result == nccl::kInProgress) return result == nccl::kSuccess;
  throw TeamFailure("cuda:{}: {} failed: {}; {}", member.index, name, nccl_.get_error_string(result), kAdvice);
}

bool Team::settled(uint32_t rank, const char* name) {
  return attempt(rank, name, [&](nccl::Communicator* communicator) {
    nccl::Result state = nccl::kSuccess;
    const nccl::Result result = nccl_.get_async_error(communicator, &state);
    return result == nccl::kSuccess ? state : result;
  });
}

// A collective's kernel waits for its peers, and a CUDA call that allocates or loads code can wait for that kernel
// while it holds up every thread. So the members meet before and after, and none makes such a call in between.
// Until the communicator has settled, the kernel is not on the stream and nothing may be queued behind it.
void Team::collective(uint32_t rank, const char* name, const Call& call) {
  meet(rank);
  attempt(rank, name, call);
  poll(Duration::max(), [&] { return settled(rank, name); });  // Ends by `supervise`.
  meet(rank);
}

void Team::join(uint32_t rank) {
  collective(rank, "forming the NCCL group", [&](nccl::Communicator*& communicator) {
    nccl::Config config;
    return nccl_.init_rank(&communicator, static_cast<int>(size()), id_, static_cast<int>(rank), &config);
  });
}

void Team::all_gather(uint32_t rank, float* parts, size_t part, cudaStream_t stream) {
  collective(rank, "NCCL's all-gather", [&](nccl::Communicator* communicator) {
    return nccl_.all_gather(parts + rank * part, parts, part, nccl::kFloat32, communicator, stream);
  });
}

void Team::reduce_scatter(uint32_t rank, float* parts, size_t part, cudaStream_t stream) {
  collective(rank, "NCCL's reduce-scatter", [&](nccl::Communicator* communicator) {
    return nccl_.reduce_scatter(parts, parts + rank * part, part, nccl::kFloat32, nccl::kSum, communicator, stream);
  });
}

void Team::all_reduce(uint32_t rank, float* values, size_t count, cudaStream_t stream) {
  collective(rank, "NCCL's all-reduce", [&](nccl::Communicator* communicator) {
    return nccl_.all_reduce(values, values, count, nccl::kFloat32, nccl::kSum, communicator, stream);
  });
}

void Team::watch(uint32_t rank) { settled(rank, "an NCCL collective"); }

}  // namespace cistern::nn::cuda
