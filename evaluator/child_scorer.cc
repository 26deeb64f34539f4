#include <poll.h>
#include <unistd.h>

#include <mutex>
#include <optional>

#include "common/base/process.h"
#include "common/net/loop.h"
#include "evaluator/scorer.h"

// The parent sends directives and the child answers with heartbeats, each after its length as 8 bytes.
namespace cistern::eval {
namespace {

constexpr int kRequests = 3;
constexpr int kResults = 4;
constexpr int kExitPatienceMs = 10'000;

bool read_exactly(int descriptor, void* into, size_t size) {
  for (auto* next = static_cast<char*>(into); size > 0;) {
    const ssize_t count = ::read(descriptor, next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    next += count;
    size -= count;
  }
  return true;
}

std::optional<net::Message> read_message(int descriptor) {
  uint64_t size = 0;
  if (!read_exactly(descriptor, &size, sizeof(size)) || size > net::kMaxFrameBytes) return std::nullopt;
  net::Message message{Buffer::allocate(size)};
  return read_exactly(descriptor, message.header.data(), size) ? std::optional(message) : std::nullopt;
}

bool write_message(int descriptor, const net::Message& message) {
  const uint64_t size = message.header.size();
  return write_all(descriptor, {reinterpret_cast<const char*>(&size), sizeof(size)}) &&
         write_all(descriptor, message.header.text());
}

class ChildScorer : public Scorer {
 public:
  explicit ChildScorer(std::vector<std::string> arguments) : arguments_(std::move(arguments)) {}

  ps::EvaluatorReport score(const ps::Directive& directive) override {
    if (!start(directive.view->epoch)) return {};
    const auto answer =
        write_message(requests_.number(), to_message(directive)) ? read_message(results_.number()) : std::nullopt;
    if (!answer) {
      const std::lock_guard lock(mutex_);
      const Exit exit = child_->wait();
      if (directive.view->epoch != epoch_) return {};
      throw Error("the process that scores on the GPU {}", exit.describe());
    }
    const ps::Heartbeat result = ps::read_heartbeat(*answer);
    if (result.blame != ps::Blame::kNone) ps::throw_for(result.blame, result.failure);
    return result.evaluator;
  }

  // No snapshot outlives a shard map, so the child's work is void.
  void follow(const ps::Directive& directive) override {
    const std::lock_guard lock(mutex_);
    if (std::exchange(epoch_, directive.view->epoch) != directive.view->epoch && child_) child_->signal(SIGKILL);
  }

  void rest() override {
    if (!requests_) return;
    requests_ = Descriptor();
    pollfd closed{results_.number(), POLLIN};
    ::poll(&closed, 1, kExitPatienceMs);
    const std::lock_guard lock(mutex_);
    child_.reset();
  }

  void interrupt() override {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    if (child_) child_->signal(SIGKILL);
  }

 private:
  /// Returns false if that shard map is no longer in force.
  bool start(uint64_t epoch) {
    const std::lock_guard lock(mutex_);
    if (interrupted_) throw Error("the evaluator is stopping");
    if (epoch != epoch_) return false;
    if (child_ && child_epoch_ == epoch) return true;
    child_epoch_ = epoch;
    Pipe requests;
    Pipe results;
    child_.emplace(arguments_,
                   std::map<int, int>{{kRequests, requests.reader.number()}, {kResults, results.writer.number()}});
    requests_ = std::move(requests.writer);
    results_ = std::move(results.reader);
    return true;
  }

  const std::vector<std::string> arguments_;
  std::mutex mutex_;
  bool interrupted_ = false;
  uint64_t epoch_ = 0;
  uint64_t child_epoch_ = 0;
  std::optional<Process> child_;
  Descriptor requests_;
  Descriptor results_;
};

}  // namespace

std::unique_ptr<Scorer> make_child_scorer(std::vector<std::string> arguments) {
  return std::make_unique<ChildScorer>(std::move(arguments));
}

void serve_parent(const nn::Device& device) {
  const auto scorer = make_local_scorer(device);
  while (const auto request = read_message(kRequests)) {
    ps::Heartbeat result{.identity = {.role = ps::Role::kEvaluator}};
    try {
      const ps::Directive directive = ps::read_directive(*request);
      scorer->follow(directive);
      result.evaluator = scorer->score(directive);
    } catch (const std::exception& error) {
      result.blame = ps::blame_for(error);
      result.failure = error.what();
    }
    if (!write_message(kResults, to_message(result))) return;
  }
}

}  // namespace cistern::eval
