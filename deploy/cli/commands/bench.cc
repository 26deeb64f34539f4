#include <absl/cleanup/cleanup.h>
#include <sys/time.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/data/generate.h"
#include "common/data/metadata.h"
#include "common/nn/shorthand.h"
#include "deploy/cli/bench_log.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/status_text.h"
#include "ps/coordinator/trace.h"

namespace cistern::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr uint32_t kDefaultBatchSize = 64;
constexpr uint64_t kDefaultSteps = 500;
// A longer benchmark repeats its data.
constexpr uint64_t kMaxGeneratedRows = 2'000'000;

/// What MODEL stands for.
struct Subject {
  std::string job_file;
  std::string preset;  ///< Of the data that is to be generated; "" for the user's own job.
  std::vector<std::string> overrides;
};

Subject find_subject(const std::string& model, const TemporaryFolder& folder) {
  const std::vector<std::string> types = nn::model_types();
  const bool is_type = std::ranges::count(types, model) > 0;
  const bool is_known = is_type || model == "light" || model == "reference";
  if (is_known ? fs::is_regular_file(model) : fs::exists(model)) return {model};
  if (!is_known) {
    throw BadInput("{} is not a job file, a preset (light, reference) or a model type ({})", quote(model), join(types));
  }
  Subject subject{.preset = is_type ? "light" : model};
  subject.job_file = data::generate({.preset = subject.preset, .rows = 1}, folder / "data");
  if (is_type) subject.overrides = {"name=" + model, fmt::format("model={{type: {}}}", model)};
  return subject;
}

std::string precision_of(const Job& job) {
  if (job.has_entries()) return Json::parse(job.settings).value("bf16", Json()) == true ? "bf16" : "fp32";
  return job.train.precision == Precision::kFp32 ? "fp32" : job.train.precision == Precision::kFp16 ? "fp16" : "bf16";
}

/// An override. The user's own code chooses its precision, and can offer the choice as `settings.bf16`.
std::optional<std::string> ask_for_precision(const Job& job, const std::string& precision) {
  if (!job.has_entries()) return "train.precision=" + precision;
  if (precision != "fp16" && Json::parse(job.settings).contains("bf16"))
    return fmt::format("settings.bf16={}", precision == "bf16");
  if (precision == "fp32") return std::nullopt;
  throw BadInput("a job with train.entry takes --precision fp32, or bf16 if it has settings.bf16; not {}", precision);
}

/// The benchmark's defaults beat the job file, --set beats those, and the other options beat all.
Job job_to_time(const Subject& subject, const Arguments& arguments) {
  std::vector<std::string> overrides = subject.overrides;
  overrides.insert(overrides.end(), {fmt::format("train.batch_size={}", kDefaultBatchSize),
                                     fmt::format("train.max_steps={}", kDefaultSteps), "cluster.trainers=auto"});
  const auto defaults = static_cast<ptrdiff_t>(overrides.size());
  overrides.insert(overrides.end(), arguments.overrides.begin(), arguments.overrides.end());
  if (arguments.batch_size) overrides.push_back(fmt::format("train.batch_size={}", *arguments.batch_size));
  const auto load = [&] { return load_job(subject.job_file, overrides, data::declared_columns); };
  const bool is_given = !arguments.precision.empty();
  if (const auto precision = ask_for_precision(load(), is_given ? arguments.precision : "fp32"))
    overrides.insert(is_given ? overrides.end() : overrides.begin() + defaults, *precision);

  Job job = load();
  job.train.max_steps = arguments.max_steps.value_or(job.train.max_steps);
  if (job.train.max_steps == 0) throw BadInput("a benchmark needs a number of steps, so train.max_steps cannot be 0");
  job.train.epochs = 0;
  job.data.eval.clear();
  job.evaluation.entry.clear();
  job.evaluation.sets.clear();
  job.evaluation.steering = {};
  job.evaluation.maximize = job.evaluation.minimize = "";
  if (arguments.mode == "sp") job.cluster.gpus_per_trainer = 1;
  return job;
}

nn::DeviceChoice devices_to_time(const Arguments& arguments) {
  nn::DeviceChoice devices = nn::choose_devices(arguments.devices);
  if (arguments.mode == "sp" && devices.cuda_indices.size() > 1) devices.cuda_indices.resize(1);
  return devices;
}

/// With `gpus_of`, what the log would be named after, had the other options been right.
std::string name_of(const std::string& model) try {
  if (!fs::is_regular_file(model)) return fs::path(model).stem();
  return load_job(model, {}, data::declared_columns).name;
} catch (const std::exception&) {
  return fs::path(model).stem();
}

size_t gpus_of(const Arguments& arguments) try {
  return devices_to_time(arguments).cuda_indices.size();
} catch (const Error&) {
  return 0;
}

/// SIGALRM comes after so long; with 0, never.
void set_alarm(Duration delay) {
  const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(delay).count();
  const itimerval once{.it_value = {microseconds / 1'000'000, microseconds % 1'000'000}};
  ::setitimer(ITIMER_REAL, &once, nullptr);
}

struct Preparation {
  Launch launch;
  std::vector<int> gpus;
};

/// A stop signal or the timeout ends the process here, since generating and planning cannot be interrupted.
Preparation prepare(const Arguments& arguments, Duration timeout, const TemporaryFolder& folder, BenchLog& log) {
  const StopWatcher watcher(
      [&](int signal) {
        const bool is_late = signal == SIGALRM;
        const std::string reason = is_late ? "it ran past its --timeout before training began"
                                           : fmt::format("signal {} ({})", signal, ::strsignal(signal));
        log.fail(reason);
        if (is_late) write_all(STDERR_FILENO, fmt::format("error: {}\n", reason));
        remove_and_exit(folder, is_late ? 1 : 128 + signal);
      },
      SIGALRM);
  set_alarm(timeout);
  const absl::Cleanup disarm = [] { set_alarm({}); };

  const nn::DeviceChoice devices = devices_to_time(arguments);
  const std::vector<int>& gpus = devices.cuda_indices;
  const Subject subject = find_subject(arguments.target, folder);
  ps::check_trace(arguments.trace, "");
  Launch launch{.job = job_to_time(subject, arguments), .run_folder = folder.path(), .saves = false};
  const Job& job = launch.job;
  const uint32_t batch_size = job.train.batch_size;
  const std::string path =
      log.open({job.name, arguments.mode, batch_size, precision_of(job), gpus.size()}, describe_run(arguments, job));
  fs::create_symlink(path, folder / "train.log");

  if (!subject.preset.empty()) {
    const uint64_t batches = std::min(job.train.max_steps, divide_up(kMaxGeneratedRows, batch_size));
    data::generate({.preset = subject.preset, .rows = batches * batch_size}, folder / "data");
  }
  log.append(plan(launch));
  staff(launch, devices);
  log.append(fmt::format("devices: {}\n", gpus.empty() ? "cpu" : cuda_devices(gpus)));
  if (gpus.empty() && job.train.precision != Precision::kFp32) {
    const std::string warning = "warning: on the CPU, a native model computes in fp32 whatever the precision\n";
    log.append(warning);
    write_all(STDERR_FILENO, warning);
  }
  return {std::move(launch), gpus};
}

Json figures_of(const Launch& launch, const Json& summary) {
  if (!summary.contains("steady")) throw BadInput("the run was too short to time; raise --max-steps");
  Json figures{{"status", "succeeded"},
               {"steps", summary["steps"]},
               {"servers", launch.job.cluster.servers},
               {"trainers", launch.trainers}};
  figures.update(summary["steady"]);
  std::map<std::string, uint64_t> peaks;
  for (const Json& member : summary["members"]) {
    uint64_t& peak = peaks[member.at("role")];
    peak = std::max(peak, member.value("peak_memory_bytes", uint64_t{0}));
  }
  figures["peak_memory_bytes"] = peaks;
  return figures;
}

int run(const Arguments& arguments, BenchLog& log) {
  const Duration timeout = duration_of("--timeout", arguments.timeout);
  const Time deadline = Clock::now() + timeout;
  const TemporaryFolder folder;
  const auto [launch, gpus] = prepare(arguments, timeout, folder, log);
  const LaunchOutcome outcome =
      run_locally(launch, {.gpus = gpus, .timeout = deadline - Clock::now(), .trace = arguments.trace});
  throw_if_failed(outcome);
  if (outcome.exit_status != 0) {
    log.fail(StatusText(outcome.summary).detail());
    return outcome.exit_status;
  }
  const Json figures = figures_of(launch, Json::parse(outcome.summary));
  print_result(log.result(figures));
  log.succeed(figures);
  return 0;
}

}  // namespace

int bench(const Arguments& arguments) {
  // A signal that comes between two stages waits for the next, so that the log always gets its last line.
  const SignalQueue between_stages(stop_signals());
  BenchLog log({fs::path(arguments.target).stem(), arguments.mode, arguments.batch_size.value_or(kDefaultBatchSize),
                arguments.precision.empty() ? "fp32" : arguments.precision});
  try {
    return run(arguments, log);
  } catch (const OutputClosed&) {
    log.fail("standard output was closed");
    throw;
  } catch (const std::exception& error) {
    if (!log.is_open()) log.guess_again(name_of(arguments.target), gpus_of(arguments));
    log.fail(error.what());
    throw;
  }
}

}  // namespace cistern::cli
