#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "common/base/log.h"
#include "common/job/service.h"
#include "common/net/access.h"
#include "common/net/stream.h"
#include "deploy/cli/commands/role.h"
#include "deploy/cli/commands/supervised.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/election.h"
#include "deploy/cli/run_folder.h"
#include "deploy/cli/signals.h"
#include "ps/coordinator/coordinator_monitor.h"
#include "ps/coordinator/folder_recorder.h"
#include "ps/coordinator/service.h"
#include "ps/coordinator/trace.h"

namespace cistern::cli {
namespace {

/// Sends the launcher each status with news, and one a second while the job stands still.
class LauncherFeed {
 public:
  void offer(const ps::Status& status, Time now) {
    constexpr int kMaxUnreadBytes = 16 * kKiB;
    std::string news = fmt::format("{} {} {} {} {}", status.state, status.applied.batches,
                                   status.evaluation ? status.evaluation->step : ps::kNever,
                                   status.scale_request ? status.scale_request->number : 0, status.detail);
    if (news == told_ && now < due_) return;
    // A launcher whose terminal is paused reads nothing, and the job must not wait for it.
    int unread = 0;
    ::ioctl(STDOUT_FILENO, FIONREAD, &unread);
    if (unread >= kMaxUnreadBytes) return;
    write_all(STDOUT_FILENO, to_json(status) + "\n");
    told_ = std::move(news);
    due_ = now + std::chrono::seconds(1);
  }

 private:
  std::string told_;
  Time due_;
};

/// Returns the lines that open train.log.
std::string plan_alone(const Arguments& arguments, const RunOptions& run, Launch& launch) {
  std::string overview;
  std::vector<std::string> settings = arguments.overrides;
  if (arguments.servers) settings.push_back(fmt::format("cluster.servers={}", *arguments.servers));
  if (std::optional<Job> service = load_service(arguments.target, settings)) {
    if (!run.init_from.empty()) throw BadInput("--init-from needs a job");
    launch.job = std::move(*service);
    launch.purpose = ps::Charter::Purpose::kServe;
  } else {
    launch.job = load_named_job(arguments);
    overview = plan(launch);
    if (launch.job.cluster.evaluators == 0) launch.eval_splits.clear();
  }
  ClusterConfig& cluster = launch.job.cluster;
  cluster.servers = arguments.servers.value_or(cluster.servers);
  if (cluster.servers > cluster.shards)
    throw BadInput("{} shards cannot be spread over {} servers", cluster.shards, cluster.servers);
  write_all(STDERR_FILENO, overview);
  return describe_run(arguments, launch.job) + overview;
}

/// Opening the run folder clears an earlier run's results, and with --overwrite its checkpoints, so this comes first.
void check_port(const std::string& listen) {
  try {
    net::listen_on(net::Endpoint::resolve(net::Address::parse(listen)));
  } catch (const Error& error) {
    throw Error("cannot listen on {}: {}; choose a free port on one of this machine's own addresses", listen,
                error.what());
  }
}

/// Until a service's first checkpoint, only its memo has its tables.
void refuse_to_forget_tables(const RunOptions& run) {
  if (run.resume || run.overwrite) return;
  const std::optional<ps::Memo> memo = ps::find_memo(run.out);
  if (!memo || !memo->view.job.empty() || std::ranges::all_of(memo->view.tables, &TableSpec::is_dropped)) return;
  throw BadInput(
      "{} holds the tables of a service; add --resume to keep them, --overwrite to delete them, or choose another "
      "--out",
      run.out);
}

/// Whatever lies in `run_folder` is written by way of `fence`, which is that folder's path for an elected leader.
std::string fenced(const std::string& path, const std::string& run_folder, const std::string& fence) {
  std::error_code error;
  const std::string plain = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  return plain.starts_with(run_folder + "/") ? fence + plain.substr(run_folder.size()) : path;
}

int exit_status_of(const ps::Verdict& verdict, const StopWatcher& watcher) {
  using Kind = ps::Verdict::Kind;
  if (verdict.kind == Kind::kStopped) return watcher.exit_status() != 0 ? watcher.exit_status() : 128 + SIGTERM;
  return verdict.kind == Kind::kSucceeded ? 0 : verdict.kind == Kind::kFailed ? 1 : 2;
}

}  // namespace

int coordinator(const Arguments& arguments) {
  enter_role("coordinator", arguments);
  const Duration member_timeout =
      arguments.member_timeout ? duration_of("--member-timeout", *arguments.member_timeout) : Duration();
  ps::check_trace(arguments.trace, arguments.out);
  ps::CoordinatorMonitor monitor(arguments.http);
  if (await_predecessor(arguments)) return 0;
  const RunOptions run{arguments.out, arguments.resume, arguments.overwrite, arguments.init_from};
  Launch launch;
  Descriptor lock;
  std::optional<Election> election;
  if (arguments.launched) {
    launch = read_launch(kLaunchDescriptor);
  } else if (arguments.etcd.value_or("").empty()) {
    check_run_folder(run);
    const std::string header = plan_alone(arguments, run, launch);
    // A coordinator that has just been killed holds its port for as long as the folder's lock, which is waited for.
    if (!is_running(run.out)) {
      check_port(arguments.listen);
      refuse_to_forget_tables(run);
    }
    if (run.resume) lock = take_over_run_folder(run.out, launch);
    if (!lock) lock = open_run_folder(run, launch, header);
    log::copy_to(launch.run_folder + "/train.log");
  } else {
    check_run_options(run);
    const std::string header = plan_alone(arguments, run, launch);
    if (const std::optional<int> status = election.emplace(arguments, run, launch).stand_by(header)) return *status;
  }
  ps::Charter charter = make_charter(launch, election ? election->memo() : ps::find_memo(launch.run_folder));
  charter.is_launched = arguments.launched;
  const net::Access access = net::Access::from_environment();
  charter.access_option = access.keys ? " --keys DIR" : access.insecure ? " --insecure" : "";
  if (arguments.member_timeout) charter.cluster.member_timeout = member_timeout;
  ps::CoordinatorServiceOptions options{
      .listen = arguments.listen, .advertise = arguments.advertise, .run_folder = launch.run_folder};
  LauncherFeed launcher;
  options.watch = [&](const ps::Status& status) {
    monitor.show(status, launch.run_folder, Clock::now());
    if (arguments.launched) launcher.offer(status, Clock::now());
  };
  if (election) election->equip(options);
  if (!arguments.launched) charter.shared_folder = options.run_folder + "/checkpoints";
  // A service may have ended and left its state. Its summary and report would now pass for this coordinator's.
  if (charter.memo) {
    for (const char* stale : {"/summary.json", ps::kReportFile}) remove_file(options.run_folder + stale);
  }
  if (!arguments.trace.empty()) {
    charter.trace =
        ps::open_trace(fenced(arguments.trace, launch.run_folder, options.run_folder), charter.memo.has_value());
  }
  ps::CoordinatorService service(std::move(charter), options);
  const StopWatcher watcher(
      [&](int signal) {
        if (signal == kOrphanSignal) return service.abort("the launcher was killed");
        const std::string reason = fmt::format("signal {} ({})", signal, ::strsignal(signal));
        signal == SIGTERM || signal == SIGHUP ? service.hand_over(reason) : service.stop(reason);
      },
      arguments.launched ? std::optional(kOrphanSignal) : std::nullopt);

  write_file_atomically(options.run_folder + kAddressFile, service.address());
  if (!election) write_all(STDOUT_FILENO, service.address() + "\n");
  const std::optional<ps::Verdict> verdict = service.run();
  std::error_code ignored;
  std::filesystem::remove(options.run_folder + kAddressFile, ignored);
  if (!verdict) return watcher.exit_status();

  ps::write_report(options.run_folder, monitor.present());
  const int status = exit_status_of(*verdict, watcher);
  if (election) election->conclude(status, verdict->reason);
  if (status == 2) throw BadInput("{}", verdict->reason);
  if (status == 1) throw Error("{}", verdict->reason);
  return status;
}

}  // namespace cistern::cli
