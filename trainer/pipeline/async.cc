#include "common/base/bounded_queue.h"
#include "common/base/log.h"
#include "trainer/pipeline/crew.h"
#include "trainer/pipeline/freshest_weights.h"
#include "trainer/pipeline/lease_reader.h"
#include "trainer/pipeline/modes.h"
#include "trainer/pipeline/window.h"

namespace cistern::trainer {
namespace {

constexpr size_t kBatchesReadAhead = 2;

struct Pulling {
  Step step;
  std::optional<ps::Pending> answer;  ///< None if an earlier step's push brings the rows.
};

struct Carried {
  Buffer rows;
  bool is_usable = false;
};

struct Pushed {
  Step step;
  ps::Pending answer;
  bool carries_pull = false;
  uint64_t epoch = 0;  ///< Of the shard map, when it was sent.
};

class Pipeline {
 public:
  explicit Pipeline(Learner& learner)
      : learner_(learner),
        session_(learner.session()),
        pulling_(learner.job().train.max_staleness + 1),
        pulled_(learner.job().train.max_staleness + 1),
        carried_(learner.job().train.max_staleness + 1),
        computed_(learner.job().train.max_staleness + 1),
        pushed_(learner.job().train.max_staleness + 1) {}

  void run() {
    run_together({[this] { read(); }, [this] { pull(); }, [this] { receive(); }, [this] { compute(); },
                  [this] { push(); }, [this] { collect(); }, [this] { learner_.keep_pauses(); }},
                 [this] { close(); });
  }

 private:
  void read() {
    learner_.give_way();
    LeaseReader reader(session_, learner_.job(), learner_.state());
    while (auto step = reader.next()) {
      learner_.announce(*step);
      read_.push(std::move(*step));
    }
    close();
  }

  void pull() {
    while (auto step = read_.pop()) {
      // Rows from a disk would hold the push up and need memory beside its own. Any rows delay an awaited answer.
      const bool goes_alone = learner_.servers_use_disk() || weights_.is_worth_waiting();
      if (window_.enter(session_.pace().max_staleness, goes_alone ? nullptr : step->route)) {
        pulling_.push({std::move(*step)});
      } else if (session_.holds(*step->lease)) {
        ps::Pending pending = learner_.pull(step->route);
        pulling_.push({std::move(*step), std::move(pending)});
      } else {
        drop(*step);
      }
    }
  }

  /// Widens and joins the servers' rows while an earlier step is computed.
  void receive() {
    while (auto pulling = pulling_.pop()) {
      Step& step = pulling->step;
      if (pulling->answer ? take_rows(step, *pulling->answer) : take_carried_rows(step)) {
        pulled_.push(std::move(step));
      } else {
        drop(step);
      }
    }
  }

  void compute() {
    learner_.give_way();
    while (auto step = pulled_.pop()) {
      if (session_.holds(*step->lease) && compute_in_time(*step)) {
        weights_.expect_push(from_seconds(step->totals.compute_seconds), Clock::now());
        computed_.push(std::move(*step));
      } else {
        drop(*step);
      }
    }
  }

  void push() {
    while (auto step = computed_.pop()) {
      const auto pull = window_.send();
      const uint64_t epoch = session_.client().view()->epoch;
      ps::Pending pending = learner_.push(*step, pull);
      pushed_.push({std::move(*step), std::move(pending), pull != nullptr, epoch});
    }
  }

  void collect() {
    while (auto pushed = pushed_.pop()) {
      const ps::Answer answer = pushed->answer.get();
      weights_.acknowledge(answer, Clock::now());
      learner_.settle(pushed->step, answer);
      // Clocks under different shard maps cannot be compared.
      const bool came_last = window_.acknowledged(answer.clocks) && session_.client().view()->epoch == pushed->epoch;
      if (pushed->carries_pull) carried_.push({answer.pulled, came_last && !answer.expired});
    }
  }

  /// Returns false if the lease has ended, or if the job twice ran too far ahead while the step was computed.
  bool compute_in_time(Step& step) {
    auto weights = weights_.take(step.route->view()->incarnation);
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (attempt > 0 && !pull_rows(step)) return false;
      step.totals.recomputed = attempt;
      if (attempt > 0 || !weights)
        weights_.offer(weights.emplace(learner_.pull(learner_.state().weights()).get()), Clock::now());
      if (weights->expired || !learner_.compute(step, weights->values)) return false;
      step.basis = weights->clocks;
      const Session::Pace pace = session_.pace();
      if (pace.step <= clock_of(*weights) || pace.step - clock_of(*weights) <= pace.max_lag) return true;
    }
    log::warning("giving up split {}: this trainer is too slow to stay within train.max_lag", step.lease->split);
    return false;
  }

  static bool take_rows(Step& step, ps::Pending& pending) {
    const ps::Answer answer = pending.get();
    step.rows = answer.values;
    return !answer.expired;
  }

  bool pull_rows(Step& step) {
    ps::Pending pending = learner_.pull(step.route);
    return take_rows(step, pending);
  }

  /// The push that carried the pull may have expired under another lease than this step's, or overtaken an earlier one.
  bool take_carried_rows(Step& step) {
    const auto carried = carried_.pop();
    if (!carried) return false;
    if (!carried->is_usable) return session_.holds(*step.lease) && pull_rows(step);
    step.rows = carried->rows;
    return true;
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
    pulling_.close();
    pulled_.close();
    carried_.close();
    computed_.close();
    pushed_.close();
  }

  Learner& learner_;
  Session& session_;
  Window window_;
  FreshestWeights weights_;
  BoundedQueue<Step> read_{kBatchesReadAhead};
  BoundedQueue<Pulling> pulling_;
  BoundedQueue<Step> pulled_;
  BoundedQueue<Carried> carried_;  ///< For the carried steps, in their order.
  BoundedQueue<Step> computed_;
  BoundedQueue<Pushed> pushed_;
};

}  // namespace

void train_async(Learner& learner) { Pipeline(learner).run(); }

}  // namespace cistern::trainer
