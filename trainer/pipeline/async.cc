#include <algorithm>

#include "common/base/bounded_queue.h"
#include "common/base/log.h"
#include "trainer/pipeline/crew.h"
#include "trainer/pipeline/lease_reader.h"
#include "trainer/pipeline/modes.h"

namespace cistern::trainer {
namespace {

constexpr size_t kBatchesReadAhead = 2;
constexpr Duration kIdleBeforeRefresh = std::chrono::milliseconds(20);

uint64_t clock_of(const ps::Answer& answer) {
  return answer.clocks.empty() ? 0 : *std::max_element(answer.clocks.begin(), answer.clocks.end());
}

/// Counts the steps between their pull and the acknowledgement of their push.
class Window {
 public:
  /// Waits until at most `others` are in flight.
  void enter(uint32_t others) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || in_flight_ <= others; });
    ++in_flight_;
  }
  void leave() {
    const std::lock_guard lock(mutex_);
    --in_flight_;
    changed_.notify_all();
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint32_t in_flight_ = 0;
  bool closed_ = false;
};

/// The newest dense weights that any answer has brought.
class FreshestWeights {
 public:
  void offer(const ps::Answer& answer) {
    const std::lock_guard lock(mutex_);
    if (answer.values.size() == 0) return;
    if (std::pair(answer.incarnation, clock_of(answer)) < std::pair(held_.incarnation, clock_of(held_))) return;
    held_ = answer;
    arrived_ = Clock::now();
  }
  /// Nothing if they arrived before `oldest`, or belong to another incarnation.
  std::optional<ps::Answer> since(Time oldest, uint64_t incarnation) {
    const std::lock_guard lock(mutex_);
    return arrived_ > oldest && held_.incarnation == incarnation ? std::optional(held_) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  ps::Answer held_;
  Time arrived_ = Time::min();
};

class Pipeline {
 public:
  explicit Pipeline(Learner& learner)
      : learner_(learner),
        session_(learner.session()),
        pulled_(learner.job().train.max_staleness + 1),
        computed_(learner.job().train.max_staleness + 1),
        pushed_(learner.job().train.max_staleness + 1) {}

  void run() {
    run_together({[this] { read(); }, [this] { pull(); }, [this] { compute(); }, [this] { push(); },
                  [this] { collect(); }, [this] { learner_.keep_pauses(); }},
                 [this] { close(); });
  }

 private:
  void read() {
    LeaseReader reader(session_, learner_.job(), learner_.state());
    while (auto step = reader.next()) {
      learner_.announce(*step);
      read_.push(std::move(*step));
    }
    close();
  }

  void pull() {
    while (auto step = read_.pop()) {
      window_.enter(session_.pace().max_staleness);
      if (session_.holds(*step->lease) && pull_rows(*step)) {
        pulled_.push(std::move(*step));
      } else {
        drop(*step);
      }
    }
  }

  void compute() {
    while (auto step = pulled_.pop()) {
      if (session_.holds(*step->lease) && compute_in_time(*step)) {
        computed_.push(std::move(*step));
      } else {
        drop(*step);
      }
    }
  }

  void push() {
    while (auto step = computed_.pop()) {
      ps::Pending pending = learner_.push(*step);
      pushed_.push({std::move(*step), std::move(pending)});
    }
  }

  void collect() {
    while (auto pushed = pushed_.pop()) {
      const ps::Answer answer = pushed->second.get();
      weights_.offer(answer);
      learner_.settle(pushed->first, answer);
      window_.leave();
    }
  }

  /// Returns false if the lease has ended, or if the job twice ran too far ahead while the step was computed.
  bool compute_in_time(Step& step) {
    // While steps follow each other, acknowledgements keep the weights fresh. After a pause, none has come.
    const Time began = Clock::now();
    auto weights = weights_.since(began - 2 * compute_time_ - kIdleBeforeRefresh, step.route->view()->incarnation);
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (attempt > 0 && !pull_rows(step)) return false;
      step.totals.recomputed = attempt;
      if (attempt > 0 || !weights) weights_.offer(weights.emplace(learner_.pull(learner_.state().weights()).get()));
      if (weights->expired || !learner_.compute(step, weights->values)) return false;
      compute_time_ = Clock::now() - began;
      step.basis = weights->clocks;
      const Session::Pace pace = session_.pace();
      if (pace.step <= clock_of(*weights) || pace.step - clock_of(*weights) <= pace.max_lag) return true;
    }
    log::warning("giving up split {}: this trainer is too slow to stay within train.max_lag", step.lease->split);
    return false;
  }

  bool pull_rows(Step& step) {
    const ps::Answer answer = learner_.pull(step.route).get();
    step.rows = answer.values;
    return !answer.expired;
  }

  /// A split's later batches are of no use without this one.
  void drop(const Step& step) {
    session_.release(*step.lease);
    window_.leave();
  }

  void close() {
    session_.interrupt();
    window_.close();
    read_.close();
    pulled_.close();
    computed_.close();
    pushed_.close();
  }

  Learner& learner_;
  Session& session_;
  Window window_;
  FreshestWeights weights_;
  Duration compute_time_{};
  BoundedQueue<Step> read_{kBatchesReadAhead};
  BoundedQueue<Step> pulled_;
  BoundedQueue<Step> computed_;
  BoundedQueue<std::pair<Step, ps::Pending>> pushed_;
};

}  // namespace

void train_async(Learner& learner) { Pipeline(learner).run(); }

}  // namespace cistern::trainer
