#include <unistd.h>

#include <algorithm>
#include <list>

#include "common/base/log.h"
#include "common/base/priority.h"
#include "common/net/address.h"
#include "common/net/envelope.h"
#include "common/net/exchange.h"
#include "deploy/cli/commands/role.h"
#include "deploy/cli/commands/supervised.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/commands/worker_pair.h"
#include "deploy/cli/signals.h"
#include "evaluator/entry/pool.h"
#include "evaluator/evaluator.h"
#include "ps/client/leader.h"
#include "ps/client/member_monitor.h"
#include "trainer/pipeline/crew.h"
#include "trainer/pipeline/trainer.h"

namespace cistern::cli {
namespace {

std::string describe(const nn::Device& device) {
  if (device.cuda_indices.empty())
    return fmt::format("cpu, {} thread{}", device.threads, device.threads == 1 ? "" : "s");
  return cuda_devices(device.cuda_indices);
}

net::Message application(ps::Role role, const std::string& job) {
  const ps::Identity identity = ps::identify(role);
  net::Draft draft(1);
  auto out = draft->initJob();
  out.setRole(static_cast<uint8_t>(role));
  out.setHost(identity.host);
  out.setPid(identity.pid);
  out.setRelease(identity.release);
  out.setJob(job);
  return draft.finish();
}

/// The coordinator's job, if it has entries. Waits as a member does.
std::optional<Job> ask_for_entries(const Arguments& arguments, ps::Role role) {
  constexpr Duration kFirstAttempt = std::chrono::seconds(4);
  const std::string address = ps::name_of_coordinator(arguments.coordinator);
  const Time began = Clock::now();
  std::optional<std::string> text;
  Duration attempt = kFirstAttempt;
  for (Duration complain_after{}; !text;) {
    try {
      text = ps::ask_coordinator(arguments.coordinator, application(role, arguments.job), attempt);
    } catch (const net::Unanswered& error) {
      // Each attempt looks the name up anew, which a slow name server must get the time for.
      attempt = std::min(2 * attempt, 4 * kFirstAttempt);
      const Duration waited = Clock::now() - began;
      if (waited >= ps::Membership::kFirstContactPatience)
        throw Error("the coordinator at {} has not answered for {}: {}", address, format_duration(waited),
                    error.cause());
      if (waited < complain_after) continue;
      log::warning("waiting for the coordinator at {} ({} so far): {}", address, format_duration(waited),
                   error.cause());
      complain_after = 2 * waited;
    }
  }
  if (text->empty()) return std::nullopt;
  Job job = parse_job(*text, "the coordinator's job");
  if (!job.has_entries()) return std::nullopt;
  return job;
}

std::string torch_device(const std::vector<int>& gpus) {
  if (gpus.size() > 1) {
    throw BadInput("a trainer of a job with train.entry uses one GPU; start one for each, as with --devices cuda:{}",
                   gpus.front());
  }
  return gpus.empty() ? "cpu" : cuda_devices(gpus);
}

/// For the CPU, or for the device's one GPU.
std::unique_ptr<eval::Scorer> make_scorer(const std::string& coordinator, const nn::Device& device,
                                          const std::optional<Job>& entries) {
  const std::vector<int>& gpus = device.cuda_indices;
  if (entries) return eval::make_entry_scorer(*entries, {coordinator, torch_device(gpus), device.threads});
  if (gpus.empty()) return eval::make_local_scorer(device);
  return eval::make_child_scorer({"evaluator", "--launched", "--coordinator", coordinator, "--devices",
                                  cuda_devices(gpus), "--threads", std::to_string(device.threads)});
}

/// On a cluster, a file that cannot be read is most often the fault of one host.
void naming_the_host(const std::function<void()>& work) {
  try {
    work();
  } catch (const BadInput& error) {
    throw BadInput("on {}: {}", net::host_name(), error.what());
  }
}

}  // namespace

int trainer(const Arguments& arguments) {
  if (arguments.with_evaluator) return train_with_evaluator(arguments);
  enter_role("trainer", arguments);
  ps::MemberMonitor monitor(ps::Role::kTrainer, arguments.http);
  const nn::Device device{nn::choose_devices(arguments.devices).cuda_indices, threads_of(arguments)};
  const Duration padded_step = arguments.pad_steps ? duration_of("--pad-steps", *arguments.pad_steps) : Duration();
  await_job(ps::Role::kTrainer, arguments);
  if (const std::optional<Job> job = ask_for_entries(arguments, ps::Role::kTrainer)) {
    if (arguments.pad_steps) throw BadInput("--pad-steps is for native models, and this job has train.entry");
    if (device.cuda_indices.empty()) give_way_to_requests();
    monitor.hand_over();
    eval::become_trainer(*job, {arguments.coordinator, torch_device(device.cuda_indices), device.threads,
                                arguments.trainers.value_or(1), arguments.evaluators.value_or(1)});
  }
  cistern::trainer::Session session({arguments.coordinator, ps::Role::kTrainer, describe(device)});
  session.show_to(monitor.witness());
  const StopWatcher watcher([&](int) { session.quit(); });
  naming_the_host([&] { cistern::trainer::run_trainer(session, device, padded_step); });
  return watcher.exit_status();
}

int evaluator(const Arguments& arguments) {
  enter_role("evaluator", arguments);
  ps::MemberMonitor monitor(ps::Role::kEvaluator, arguments.http);
  const nn::Device device{nn::choose_devices(arguments.devices).cuda_indices, threads_of(arguments)};
  if (arguments.launched) {
    eval::serve_parent(device);
    return 0;
  }
  if (device.cuda_indices.empty()) give_way_to_requests();
  await_job(ps::Role::kEvaluator, arguments);
  const std::optional<Job> entries = ask_for_entries(arguments, ps::Role::kEvaluator);
  // Each GPU is a member of its own.
  std::list<eval::Evaluator> members;
  if (device.cuda_indices.empty()) {
    // The last bits of PyTorch's results depend on its threads, which therefore must not follow the pool's size.
    const nn::Device cpu{{}, entries ? 1 : device.threads};
    members.emplace_back(arguments.coordinator, describe(cpu), make_scorer(arguments.coordinator, cpu, entries));
  }
  for (const int gpu : device.cuda_indices) {
    const nn::Device own{{gpu}, divide_up(device.threads, device.cuda_indices.size())};
    members.emplace_back(arguments.coordinator, describe(own), make_scorer(arguments.coordinator, own, entries));
  }
  for (eval::Evaluator& member : members) member.show_to(monitor.witness());
  const auto quit = [&] { std::ranges::for_each(members, &eval::Evaluator::quit); };
  const StopWatcher watcher([&](int) { quit(); });
  std::vector<std::function<void()>> runs;
  for (eval::Evaluator& member : members) runs.emplace_back([&member] { member.run(); });
  naming_the_host([&] { cistern::trainer::run_together(runs, quit); });
  return watcher.exit_status();
}

}  // namespace cistern::cli
