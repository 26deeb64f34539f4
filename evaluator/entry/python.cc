#include "evaluator/entry/python.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/base/allowed_paths.h"
#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/version.h"
#include "common/net/access.h"
#include "common/net/address.h"
#include "common/net/etcd/settings.h"

namespace cistern::eval {
namespace {

namespace fs = std::filesystem;

constexpr Duration kPlanPatience = std::chrono::minutes(30);  // It may download weights.
constexpr Duration kCheckPatience = std::chrono::hours(24);

// Any Python 3 can run this far. The package that came with this binary goes before any other of its name, but its
// neighbours do not go before the standard library, and the working folder is not searched.
constexpr const char* kBootstrap = R"(import json, os, sys
task, threads, home = sys.argv[1:]
del sys.argv[1:]
os.environ.setdefault("OMP_NUM_THREADS", threads)
sys.path[:] = filter(None, [home] + sys.path)
try:
    from cistern.entry._main import main
except (ImportError, SyntaxError) as error:
    text = "%s cannot import the cistern package (%s); " % (sys.executable, error)
    text += "install cistern-ps there, or set CISTERN_PYTHON to the Python that has it"
    if task == "train":
        print("error: " + text, file=sys.stderr)
    else:
        line = json.dumps({"error": text, "own": False}).encode() + b"\n"
        os.write(4, len(line).to_bytes(8, "little") + line)
    sys.exit(2)
if home:
    sys.path.append(sys.path.pop(0))
sys.exit(main(task)))";

bool is_program(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && ::access(path.c_str(), X_OK) == 0;
}

/// As a shell finds it; "" if there is none. Links stay, since a virtual environment is known by its link.
std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? fs::absolute(name) : "";
  const std::vector<std::string> folders = absl::StrSplit(environment_variable("PATH"), ':', absl::SkipEmpty());
  for (const fs::path folder : folders) {
    if (is_program(folder / name)) return fs::absolute(folder / name);
  }
  return "";
}

/// The folder that holds this binary's package, in an installed wheel or a build; "" if it came alone.
fs::path package_home() {
  std::error_code absent;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", absent).parent_path().parent_path();
  for (const fs::path& home : {prefix.parent_path(), prefix / "python"}) {
    if (fs::exists(home / "cistern/entry/_main.py", absent)) return home;
  }
  return {};
}

std::string find_python(const fs::path& home) {
  if (const std::string named = environment_variable("CISTERN_PYTHON"); !named.empty()) {
    if (std::string found = find_program(named); !found.empty()) return found;
    throw BadInput("CISTERN_PYTHON is {}, which is no program on this host", named);
  }
  std::vector<fs::path> candidates;
  const fs::path version = home.parent_path();  // PREFIX/lib/python3.N, if the package is installed.
  if (home.filename() == "site-packages")
    candidates.push_back(version.parent_path().parent_path() / "bin" / version.filename());
  if (const fs::path active = environment_variable("VIRTUAL_ENV"); !active.empty())
    candidates.push_back(active / "bin/python");
  if (home.filename() == "python") {
    const fs::path chosen = environment_variable("CISTERN_VENV");
    candidates.push_back((chosen.empty() ? home.parent_path().parent_path() / "venv" : chosen) / "bin/python");
  }
  candidates.emplace_back("python3");
  for (const fs::path& candidate : candidates) {
    if (std::string found = find_program(candidate); !found.empty()) return found;
  }
  throw BadInput("the job has train.entry, but there is no python3 on the PATH; set CISTERN_PYTHON to one");
}

Json describe(const Job& job, const Station& station) {
  const EvaluationConfig& evaluation = job.evaluation;
  const bool shares_device = !evaluation.entry.empty() && !evaluation.exclusive;
  return {{"version", version()},
          {"coordinator", station.coordinator},
          {"device", station.device},
          {"trainers_on_device", station.trainers_on_device},
          {"evaluators_on_device", shares_device ? station.evaluators_on_device : 0},
          {"code", job.code},
          {"settings", Json::parse(job.settings)},
          {"train_data", job.data.train},
          {"eval_data", job.data.eval},
          {"train_entry", job.train.entry},
          {"batch_size", job.train.batch_size},
          {"epochs", job.train.epochs},
          {"max_steps", job.train.max_steps},
          {"seed", job.train.seed},
          {"gpu_memory_share", job.train.gpu_memory_share},
          {"evaluation_entry", evaluation.entry},
          {"evaluation_batch_size", evaluation.batch_size == 0 ? job.train.batch_size : evaluation.batch_size},
          {"evaluation_memory", evaluation.memory},
          {"max_samples", evaluation.max_samples},
          {"ranked_by", evaluation.maximize + evaluation.minimize}};
}

/// Entries are a command from the coordinator, so it must be one that this process knows or was told to trust.
void require_trust(const Job& job, const std::string& coordinator) {
  const net::Access access = net::Access::from_environment();
  const bool is_local = !etcd::is_locator(coordinator) && net::Address::parse(coordinator).is_loopback();
  if (!is_local && !access.keys && !access.insecure) {
    throw BadInput(
        "the job has entries, and nothing proves who its coordinator is; to run their code, give --keys or "
        "--insecure");
  }
  if (!has_allowed_folders()) return;
  require_allowed(job.code, "the job's code");
  for (const auto* paths : {&job.data.train, &job.data.eval}) {
    for (const std::string& path : *paths) require_allowed(path, "data");
  }
  for (const std::string& entry : {job.train.entry, job.evaluation.entry}) {
    const fs::path module = fs::path(job.code) / entry.substr(0, entry.find_first_of(".:"));
    if (entry.empty() || fs::exists(module.string() + ".py") || fs::exists(module / "__init__.py")) continue;
    throw Error("with --allow, the module or package of the entry {} must be in {}", entry, job.code);
  }
}

Json ask(const std::string& task, const Job& job, const Station& station, Duration patience) {
  Conversation python(python_command(task, job, station));
  for (std::string doing = "loading the job's code";;) {
    if (!python.wait(patience)) throw Error("Python has been {} for {}", doing, format_duration(patience));
    const auto frame = python.receive();
    if (!frame) throw Error("Python {} while {}", python.process().wait().describe(), doing);
    std::string_view message = *frame;
    Json head = take_head(message);
    throw_if_error(head);
    if (!head.contains("attempt")) return head;
    doing = head["attempt"];
  }
}

}  // namespace

Command python_command(const std::string& task, const Job& job, const Station& station) {
  if (!station.coordinator.empty()) require_trust(job, station.coordinator);
  const fs::path home = package_home();
  Command command{find_python(home), {"-u", "-c", kBootstrap, task, std::to_string(station.threads), home}};
  try {
    command.setup = describe(job, station).dump();
  } catch (const Json::exception&) {
    throw BadInput("a path of the job, such as {}, is not UTF-8; rename it", job.code);
  }
  return command;
}

std::string join_message(const Json& head, std::string_view body) { return head.dump().append("\n").append(body); }

Json take_head(std::string_view& message) {
  const size_t end = message.find('\n');
  Json head = Json::parse(message.substr(0, end), nullptr, false);
  if (end == std::string_view::npos || !head.is_object()) throw Error("it does not start with a line of JSON");
  message.remove_prefix(end + 1);
  return head;
}

void throw_if_error(const Json& head) {
  if (!head.contains("error")) return;
  if (head.at("own")) throw Error("{}", head["error"].get<std::string>());
  throw BadInput("{}", head["error"].get<std::string>());
}

void become_trainer(const Job& job, const Station& station) {
  const Command command = python_command("train", job, station);
  std::vector<const char*> argv{command.program.c_str()};
  for (const std::string& argument : command.arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  const Descriptor setup = memory_file(command.setup);
  if (::dup2(setup.number(), kSetup) == kSetup && ::fcntl(kSetup, F_SETFD, 0) == 0) {
    ::execv(argv.front(), const_cast<char* const*>(argv.data()));
  }
  throw Error("cannot start {}: {}", command.program, last_system_error());
}

EntryPlan plan_entries(const Job& job) {
  const Json answer = ask("plan", job, {}, kPlanPatience);
  return {answer.at("python"), answer.at("examples")};
}

std::string check_entries(const Job& job, const Station& station) {
  return ask("check", job, station, kCheckPatience).at("text");
}

}  // namespace cistern::eval
