#pragma once

#include <mutex>

#include "common/nn/model.h"
#include "ps/client/model_state.h"
#include "trainer/client/gradient_guard.h"
#include "trainer/client/session.h"
#include "trainer/pipeline/step.h"

namespace cistern::trainer {

/// What a step needs in either mode: the job, its model on a device, and its state on the servers.
/// Safe from any thread; one step is computed at a time.
class Learner {
 public:
  /// Waits for the job. `session` must outlive it.
  Learner(Session& session, const nn::Device& device);

  Session& session() { return session_; }
  const Job& job() const { return job_; }
  ps::ModelState& state() { return state_; }

  /// Has `compute` take at least so long, as on a slower device. Call it before training begins.
  void pad_steps_to(Duration time) { padded_step_ = time; }

  /// For a thread that reads or computes: on the CPU, servers and the threads that talk to them go before it.
  void give_way() const;

  /// In the job's precision on the wire.
  ps::Pending pull(const std::shared_ptr<const ps::Route>& route, ps::Moment moment = {});

  /// Frees the device whenever an evaluation needs it, until the session ends.
  void keep_pauses();

  bool servers_use_disk() const { return servers_use_disk_; }
  /// Lets servers that have rows on disk prepare for the step's pull.
  void announce(const Step& step);

  /// Fills in the step's gradients, from its rows and these dense weights. Returns false if its lease has ended.
  bool compute(Step& step, const Buffer& weights);

  /// Checks and clips the gradients and sends them, or a skip if they are not finite. The step keeps no buffer.
  /// Outside a round, the answer carries fresh dense weights, and the rows of `then_pull` unless that is null.
  ps::Pending push(Step& step, const std::shared_ptr<const ps::Route>& then_pull = nullptr);

  /// Counts an acknowledged step, or gives up the lease if the servers have fenced it.
  void settle(const Step& step, const ps::Answer& answer);

 private:
  Learner(Session& session, const nn::Device& device, const std::shared_ptr<const ps::View>& view);
  std::unique_ptr<nn::Model> make_model(const nn::Device& device) const;

  Session& session_;
  const bool is_on_cpu_;
  const Job job_;
  const nn::ModelPlan plan_;
  ps::ModelState state_;
  GradientGuard guard_;
  Duration padded_step_{};
  std::atomic<bool> servers_use_disk_ = false;
  std::atomic<Time> next_complaint_{};
  std::mutex computing_;
  /// The model's first. Those of later steps would only follow from it, and could be reported in its place.
  std::optional<std::pair<ps::Blame, std::string>> failure_;
  Time idle_since_ = Time::max();
  const std::unique_ptr<nn::Model> model_;
};

}  // namespace cistern::trainer
