// NCCL's non-blocking communicators. As in NCCL, a call only starts its work: the collective reaches the stream while
// the caller polls, and holds the stream up until every rank has reached its own.
#include "common/nn/cuda/runtime/nccl.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "tests/common/nn/cuda/emulation/machine.h"

namespace cistern::emulation {
namespace {

using namespace nn::cuda::nccl;

constexpr Result kUnhandledCudaError = 1;
constexpr Result kSystemError = 2;
constexpr Result kInvalidUsage = 5;

enum class Kind { kAllGather, kAllReduce, kReduceScatter };

struct Part {
  Kind kind;
  const float* from;
  float* to;
  size_t count;
  int device = 0;
  uint64_t stream = 0;
  uint64_t place = 0;
};

struct Round {
  std::vector<std::optional<Part>> parts;
  bool done = false;
};

struct Clique {
  std::map<int, int> devices;                         // By rank.
  std::map<uint64_t, std::shared_ptr<Round>> rounds;  // That some rank has yet to call.
};

std::map<uint64_t, std::weak_ptr<Clique>> cliques;

}  // namespace
}  // namespace cistern::emulation

struct cistern::nn::cuda::nccl::Communicator {
  int rank;
  int ranks;
  std::shared_ptr<emulation::Clique> clique;
  std::shared_ptr<bool> aborted = std::make_shared<bool>(false);
  uint64_t calls = 0;
  int polls = 0;
  Result state = kInProgress;
  std::function<Result()> pending;
};

namespace cistern::emulation {
namespace {

void exchange(const Round& round) {
  const Kind kind = round.parts[0]->kind;
  const size_t count = round.parts[0]->count;
  const size_t ranks = round.parts.size();
  std::vector<float> whole(kind == Kind::kAllReduce ? count : count * ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    const Part& part = *round.parts[rank];
    if (part.kind != kind || part.count != count) misuse("the ranks of a group called different collectives");
    set_open(part.device, true);
    if (kind == Kind::kAllGather) {
      std::copy_n(part.from, count, &whole[rank * count]);
    } else {
      std::transform(whole.begin(), whole.end(), part.from, whole.begin(), std::plus());
    }
  }
  for (size_t rank = 0; rank < ranks; ++rank) {
    const bool scatter = kind == Kind::kReduceScatter;
    std::copy_n(&whole[scatter ? rank * count : 0], scatter ? count : whole.size(), round.parts[rank]->to);
  }
}

bool try_to_complete(Round& round) {
  const auto has_arrived = [](const std::optional<Part>& part) {
    return part && advance(part->stream, part->place) && machine().devices[part->device].failure == cudaSuccess;
  };
  if (!round.done && std::ranges::all_of(round.parts, has_arrived)) {
    exchange(round);
    round.done = true;
  }
  return round.done;
}

Result put_on_stream(Communicator& member, Part part, cudaStream_t stream) {
  const uint64_t occurrence = ++machine().counts.collectives;
  if (fault_fires("failed_collective", occurrence)) return kSystemError;
  const bool hangs = fault_fires("hung_collective", occurrence);
  auto& slot = member.clique->rounds[member.calls];
  if (!slot) slot = std::make_shared<Round>(Round{.parts = std::vector<std::optional<Part>>(member.ranks)});
  const std::shared_ptr<Round> round = slot;
  part.device = stream->device;
  part.stream = stream->id;
  part.place = stream->queued();
  if (!hangs) round->parts[member.rank] = part;
  if (std::ranges::all_of(round->parts, &std::optional<Part>::has_value)) member.clique->rounds.erase(member.calls);
  ++member.calls;
  const size_t bytes = part.count * sizeof(float);
  const cudaError_t status =
      enqueue(stream, {"a collective",
                       {{part.from, bytes * (part.kind == Kind::kReduceScatter ? member.ranks : 1), false},
                        {part.to, bytes * (part.kind == Kind::kAllGather ? member.ranks : 1), true}},
                       [round, aborted = member.aborted] { return *aborted || try_to_complete(*round); }});
  return status == cudaSuccess ? kSuccess : kUnhandledCudaError;
}

Result start(Communicator* member, Kind kind, const void* from, void* to, size_t count, bool float_sum,
             cudaStream_t stream) {
  const Call call;
  if (member->state != kSuccess) misuse("a collective was called on a communicator that has not settled");
  if (!float_sum || stream->capture) misuse("only sums of floats outside a capture are emulated");
  const Part part{kind, static_cast<const float*>(from), static_cast<float*>(to), count};
  member->pending = [=] { return put_on_stream(*member, part, stream); };
  return member->state = kInProgress;
}

Result ncclGetVersion(int* version) {
  *version = 22809;
  return kSuccess;
}

const char* ncclGetErrorString(Result result) {
  return result == kSystemError    ? "unhandled system error"
         : result == kInvalidUsage ? "invalid usage"
                                   : "unhandled cuda error";
}

Result ncclGetUniqueId(UniqueId* id) {
  const Call call;
  const uint64_t number = ++machine().counts.groups_formed;
  std::memcpy(id->bytes, &number, sizeof number);
  cliques.erase(number);
  return kSuccess;
}

Result ncclCommInitRankConfig(Communicator** made, int ranks, UniqueId id, int rank, Config* config) {
  const Call call;
  if (config->blocking != 0) misuse("a blocking communicator can hang for good");
  if (enter_device("ncclCommInitRankConfig") != cudaSuccess) return kUnhandledCudaError;
  uint64_t number = 0;
  std::memcpy(&number, id.bytes, sizeof number);
  std::shared_ptr<Clique> clique = cliques[number].lock();
  if (!clique) cliques[number] = clique = std::make_shared<Clique>();
  if (std::ranges::any_of(clique->devices, [](const auto& other) { return other.second == current_device(); }))
    return kInvalidUsage;
  clique->devices[rank] = current_device();
  *made = new Communicator{rank, ranks, clique};
  (*made)->pending = [clique, ranks] { return std::ssize(clique->devices) == ranks ? kSuccess : kInProgress; };
  return kInProgress;
}

// The first poll never finds the work done.
Result ncclCommGetAsyncError(Communicator* member, Result* state) {
  const Call call;
  if (member->state == kInProgress && ++member->polls % 2 == 0) member->state = member->pending();
  *state = member->state;
  return kSuccess;
}

Result ncclCommAbort(Communicator* member) {
  const Call call;
  *member->aborted = true;
  for (const auto& [number, round] : member->clique->rounds) round->parts[member->rank].reset();
  delete member;
  return kSuccess;
}

Result ncclAllGather(const void* from, void* to, size_t count, int type, Communicator* member, cudaStream_t stream) {
  return start(member, Kind::kAllGather, from, to, count, type == kFloat32, stream);
}

Result ncclAllReduce(const void* from, void* to, size_t count, int type, int op, Communicator* member,
                     cudaStream_t stream) {
  return start(member, Kind::kAllReduce, from, to, count, type == kFloat32 && op == kSum, stream);
}

Result ncclReduceScatter(const void* from, void* to, size_t count, int type, int op, Communicator* member,
                         cudaStream_t stream) {
  return start(member, Kind::kReduceScatter, from, to, count, type == kFloat32 && op == kSum, stream);
}

}  // namespace

const Exports& nccl_exports() {
  static const Exports exports = {
      CISTERN_EXPORT(ncclGetVersion),         CISTERN_EXPORT(ncclGetErrorString),    CISTERN_EXPORT(ncclGetUniqueId),
      CISTERN_EXPORT(ncclCommInitRankConfig), CISTERN_EXPORT(ncclCommGetAsyncError), CISTERN_EXPORT(ncclCommAbort),
      CISTERN_EXPORT(ncclAllGather),          CISTERN_EXPORT(ncclAllReduce),         CISTERN_EXPORT(ncclReduceScatter)};
  return exports;
}

}  // namespace cistern::emulation
