#include "trainer/pipeline/learner.h"

#include <thread>

#include "common/base/log.h"
#include "common/base/priority.h"
#include "common/nn/devices.h"

namespace cistern::trainer {

Learner::Learner(Session& session, const nn::Device& device) : Learner(session, device, session.await_view()) {}

Learner::Learner(Session& session, const nn::Device& device, const std::shared_ptr<const ps::View>& view)
    : session_(session),
      is_on_cpu_(device.cuda_indices.empty()),
      job_(parse_job(view->job, "the coordinator's job")),
      plan_(nn::plan_model(job_)),
      state_(session.client(), plan_.tables, plan_.tensors),
      guard_(job_.train.clip_norm),
      model_(make_model(device)) {
  if (is_on_cpu_) return;
  nn::require_working_gpus(job_, device.cuda_indices);
  log::info("{}", nn::bind_to_numa_node(device.cuda_indices.front()));
}

// A model's own threads take their priority from the one that makes it.
std::unique_ptr<nn::Model> Learner::make_model(const nn::Device& device) const {
  if (!is_on_cpu_) return nn::make_model(job_, device);
  const auto make = [&] {
    give_way();
    return nn::make_model(job_, device);
  };
  return std::async(std::launch::async, make).get();
}

void Learner::give_way() const {
  if (is_on_cpu_) give_way_to_requests();
}

ps::Pending Learner::pull(const std::shared_ptr<const ps::Route>& route, ps::Moment moment) {
  return session_.client().pull(route, moment, job_.train.narrow_wire);
}

void Learner::keep_pauses() {
  session_.keep_pauses([this] {
    const std::lock_guard lock(computing_);
    model_->release_memory();
    idle_since_ = Time::max();
  });
}

void Learner::announce(const Step& step) {
  if (servers_use_disk_) session_.client().announce(step.route);
}

bool Learner::compute(Step& step, const Buffer& weights) {
  BufferPool& pool = session_.client().pool();
  step.row_gradients = pool.take(step.rows.size());
  step.weight_gradients = pool.take(weights.size());
  const uint64_t seed = hash_combine(hash_combine(job_.train.seed, step.lease->split), step.index);

  const std::lock_guard lock(computing_);
  if (failure_) ps::throw_for(failure_->first, failure_->second);
  if (!session_.holds(*step.lease)) return false;
  const Time began = Clock::now();
  const Time could_pull = std::max(step.read_at, std::min(idle_since_, began));
  step.totals.data_seconds += to_seconds(could_pull - std::min(idle_since_, could_pull));
  step.totals.server_seconds += to_seconds(began - could_pull);
  try {
    step.totals.loss = model_->train(*step.batch, {step.rows.as<const float>(), weights.as<const float>()}, seed,
                                     {step.row_gradients.as<float>(), step.weight_gradients.as<float>()});
  } catch (const Error& error) {
    failure_.emplace(ps::blame_for(error),
                     fmt::format("batch {} of split {}: {}", step.index, step.lease->split, error.what()));
    ps::throw_for(failure_->first, failure_->second);
  }
  std::this_thread::sleep_until(began + padded_step_);
  step.totals.batches = 1;
  step.totals.samples = step.batch->rows;
  idle_since_ = Clock::now();
  step.totals.compute_seconds += to_seconds(idle_since_ - began);
  session_.client().tracer().add(monitor::Activity::kCompute, began, idle_since_, {step.lease->split, step.index});
  return true;
}

ps::Pending Learner::push(Step& step, const std::shared_ptr<const ps::Route>& then_pull) {
  const ps::Lease& lease = *step.lease;
  ps::Push push{.split = lease.split,
                .first = step.index,
                .last = step.index,
                .lease = lease.number,
                .samples = step.totals.samples,
                .ends_lease = step.index + 1 == lease.end,
                .narrow = job_.train.narrow_wire,
                .basis = step.basis,
                .round = lease.round_of(step.index),
                .then_pull = then_pull};
  const auto dense = step.weight_gradients.as<float>();
  push.skip = !guard_.admit({step.row_gradients.as<float>(), dense.first(plan_.parameter_floats)},
                            dense.subspan(plan_.parameter_floats));
  if (push.skip) {
    log::warning("skipping batch {} of split {}: its gradient is NaN or infinite", step.index, lease.split);
    step.totals.samples = 0;
    step.totals.loss = 0;
  } else {
    push.parts = {{step.route, step.row_gradients}, {state_.weights(), step.weight_gradients, !push.round}};
  }
  const std::shared_ptr<const ps::View> view = step.route->view();
  step = {.lease = step.lease, .index = step.index, .totals = step.totals};
  return session_.client().push(view, push);
}

void Learner::settle(const Step& step, const ps::Answer& answer) {
  if (answer.expired) return session_.release(*step.lease);
  servers_use_disk_ = answer.uses_disk;
  if (!answer.delay.empty() && Clock::now() >= next_complaint_.load()) {
    next_complaint_ = Clock::now() + std::chrono::minutes(1);
    log::warning("a server is slowing this trainer down: {}", answer.delay);
  }
  if (answer.repeat) return;
  ps::TrainingTotals totals = step.totals;
  totals.staleness = totals.worst_staleness = answer.staleness;
  session_.count(totals);
}

}  // namespace cistern::trainer
