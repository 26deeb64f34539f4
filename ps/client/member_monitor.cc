#include "ps/client/member_monitor.h"

#include <unistd.h>

#include <cstdlib>

#include "common/base/units.h"
#include "ps/client/stages.h"

namespace cistern::ps {
namespace {

// Children inherit the variable, but not its meaning.
std::string handover_variable() { return fmt::format("CISTERN_HTTP_{}", ::getpid()); }

}  // namespace

std::string take_handed_address() {
  const char* value = std::getenv(handover_variable().c_str());
  if (value == nullptr) return "";
  std::string address = value;
  ::unsetenv(handover_variable().c_str());
  return address;
}

void measure_training(const std::string& prefix, const TrainingTotals& totals, const monitor::Histogram& step_times,
                      monitor::Exposition& out) {
  out.histogram(prefix + "step_seconds", "The time of a trainer's step, with its waits.", step_times,
                totals.step_seconds());
  for (const auto& [stage, seconds] : stages_of(totals)) {
    out.counter(prefix + "stage_seconds_total",
                "A step is compute, data_wait and server_wait; read, pull and push run beside them.", seconds,
                {{"stage", stage}});
  }
  out.counter(prefix + "staleness_steps_total", "The steps by which gradients came late, added up.", totals.staleness);
  out.counter(prefix + "recomputed_batches_total", "Batches computed again for lagging.", totals.recomputed);
}

MemberMonitor::MemberMonitor(Role role, const std::string& address) : role_(role) {
  if (address.empty()) return;
  endpoint_.emplace(address, name_of(role),
                    monitor::Probes{[this](Time now) { return health(now); },
                                    [this](monitor::Exposition& out, Time now) { measure(out, now); }});
}

void MemberMonitor::hand_over() {
  if (!endpoint_) return;
  const std::string address = endpoint_->address();
  endpoint_.reset();
  ::setenv(handover_variable().c_str(), address.c_str(), 1);
}

monitor::Health MemberMonitor::health(Time now) const {
  const std::lock_guard lock(mutex_);
  monitor::Health health;
  if (!heard_) health.unready = "it has not joined a coordinator";
  if (is_leaving_) health.unready = "it is leaving";
  if (given_up_ && now - *given_up_ > kPatience) {
    health.stuck = fmt::format("the job gave it up {} ago, and it has not exited", format_duration(now - *given_up_));
  } else if (!is_leaving_ && beat_ && now - *beat_ > kPatience) {
    health.stuck = fmt::format("its heartbeat has stood still for {}", format_duration(now - *beat_));
  }
  return health;
}

void MemberMonitor::measure(monitor::Exposition& out, Time now) const {
  const std::lock_guard lock(mutex_);
  if (heard_) {
    out.gauge("cistern_member_coordinator_silence_seconds", "Since the coordinator last answered.",
              std::max(to_seconds(now - *heard_), 0.0));
    out.gauge("cistern_member_step", "The job's step, as last heard.", step_);
  }
  if (role_ == Role::kEvaluator) {
    out.counter("cistern_evaluator_splits_total", "Splits scored.", splits_);
    out.counter("cistern_evaluator_keys_total", "Keys looked up for them.", keys_);
    return;
  }
  out.counter("cistern_member_sent_bytes_total", "Sent, apart from heartbeats.", traffic_.sent);
  out.counter("cistern_member_received_bytes_total", "Received, apart from directives.", traffic_.received);
  if (role_ == Role::kServer) {
    out.gauge("cistern_server_shards", "Shards that it leads.", shards_);
    out.gauge("cistern_server_rows", "Embedding rows in those.", server_.rows);
    out.counter("cistern_server_keys_total", "Keys pulled and pushed.", server_.keys_served);
    out.gauge("cistern_server_memory_bytes", "Memory that counts against the budget.", server_.memory_bytes);
    out.gauge("cistern_server_memory_budget_bytes", "The job's cluster.server_memory.", memory_budget_);
    out.gauge("cistern_server_disk_bytes", "Its working files.", server_.disk_bytes);
    out.gauge("cistern_server_hit_ratio", "The share of pulled keys that were found in memory.", server_.hit_rate);
    return;
  }
  out.counter("cistern_trainer_batches_total", "Batches that the servers acknowledged.", trainer_.totals.batches);
  out.counter("cistern_trainer_samples_total", "Examples in those.", trainer_.totals.samples);
  measure_training("cistern_trainer_", trainer_.totals, trainer_.step_times, out);
}

void MemberMonitor::see(const Heartbeat& heartbeat) {
  const std::lock_guard lock(mutex_);
  beat_ = Clock::now();
  is_leaving_ = is_leaving_ || heartbeat.leaving || heartbeat.draining;
  server_ = heartbeat.server;
  trainer_ = heartbeat.trainer;
  traffic_ = heartbeat.traffic;
  const uint64_t assignment = heartbeat.evaluator.assignment;
  if (assignment == 0 || std::exchange(assignments_[heartbeat.identity.token], assignment) == assignment) return;
  ++splits_;
  keys_ += heartbeat.evaluator.keys;
}

void MemberMonitor::see(const Directive& directive) {
  const std::lock_guard lock(mutex_);
  if (directive.ending != Ending::kNone) {
    is_leaving_ = true;
    if (directive.ending == Ending::kFailed) given_up_ = Clock::now();
    return;
  }
  heard_ = Clock::now();
  step_ = directive.step;
  memory_budget_ = directive.view->server_memory;
  shards_ = directive.server.duties.leads.size();
}

}  // namespace cistern::ps
