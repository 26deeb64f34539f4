#include "deploy/cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstring>
#include <functional>
#include <map>

#include "common/base/allowed_paths.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/data/generate.h"
#include "common/nn/cuda/build.h"
#include "deploy/cli/access_choice.h"
#include "deploy/cli/commands/convert.h"
#include "deploy/cli/commands/keygen.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/commands/tables.h"
#include "deploy/cli/completion.h"
#include "deploy/cli/etcd_options.h"

namespace cistern::cli {
namespace {

constexpr const char* kHidden = "";

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("-_./=:,+@", c) != nullptr; };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

CLI::Validator whole_number(uint64_t lowest, uint64_t highest) {
  const auto check = [=](std::string& text) {
    const bool digits = !text.empty() && text.size() < 20 && text.find_first_not_of("0123456789") == std::string::npos;
    if (!digits || std::stoull(text) < lowest || std::stoull(text) > highest) {
      return fmt::format("must be a whole number from {} to {}, not {}", lowest, highest, quote(text));
    }
    text = std::to_string(std::stoull(text));  // A leading zero must not make it octal.
    return std::string();
  };
  return {check, ""};
}

CommandOutline outline(const CLI::App& command) {
  CommandOutline result{command.get_name(), command.get_description()};
  for (const CLI::App* inner : command.get_subcommands(nullptr)) result.commands.push_back(outline(*inner));
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group() == kHidden) continue;
    const std::string value = option->get_expected_max() == 0 ? "" : option->get_type_name();
    if (option->nonpositional()) {
      result.options.push_back({option->get_name(), option->get_description(), value});
    } else if (result.operand.empty()) {
      result.operand = value == "TEXT" ? option->get_name() : value;
    }
  }
  return result;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", fmt::format("cistern {}\n{}", version(), nn::cuda::describe_build()),
                          "Print the version and the CUDA architectures that were built in");
    app_.footer(
        "Example:\n  cistern init clicks.csv > job.yaml\n  cistern train job.yaml --out runs/first\n\n"
        "`cistern COMMAND --help` describes a command.\nExit status: 0 done, 1 failed while running, 2 bad input, "
        "128+N stopped by signal N.");
    app_.require_subcommand(1);
    app_.get_formatter()->label("TEXT", "");
    app_.get_formatter()->label("REQUIRED", "(required)");
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    add_job_commands();
    add_run_commands();
    add_tables();
    add_conversions();
    add_roles();
    add_keygen();
    add_completion();
  }

  int run(std::vector<std::string> words) {
    for (const std::string& word : words) in_.command_line += (in_.command_line.empty() ? "" : " ") + shell_word(word);
    if (words.size() < 2) throw BadInput("name a command\n\n{}", app_.help());
    if (words[1] == kCompleteCommand) {
      print_result(complete(outline(app_), std::span(words).subspan(2)));
      return 0;
    }
    if (words[1] == "help") {
      words.erase(words.begin() + 1);
      words.emplace_back("--help");
    }
    check_command(words);
    in_.words.assign(words.begin() + 1, words.end());
    try {
      app_.parse(std::vector<std::string>(words.rbegin(), words.rend() - 1));
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ExtrasError&) {
      refuse_extra(app_.remaining(true).front());
    } catch (const CLI::ParseError& error) {
      throw BadInput("{}; see `cistern {}--help`", error.what(), words[1].starts_with('-') ? "" : words[1] + " ");
    }
    for (const auto& [command, action] : actions_) {
      if (!command->parsed()) continue;
      if (const auto use = uses_.find(command); use != uses_.end()) locate_coordinator(in_, use->second);
      return action(in_);
    }
    throw BadInput("name a command; see `cistern --help`");
  }

 private:
  using Action = std::function<int(const Arguments&)>;

  void check_command(const std::vector<std::string>& words) const {
    const CLI::App* parent = &app_;
    std::string typed = "cistern";
    for (size_t i = 1;; ++i) {
      std::vector<std::string> names;
      for (const CLI::App* command : parent->get_subcommands(nullptr)) names.push_back(command->get_name());
      if (names.empty()) return;
      if (i == words.size()) throw BadInput("`{}` needs one of: {}", typed, join(names));
      if (words[i].starts_with('-')) return;
      if (std::find(names.begin(), names.end(), words[i]) == names.end()) {
        throw BadInput("there is no command {}; the nearest is {}, and `{} --help` lists all", quote(words[i]),
                       quote(nearest(words[i], names)), typed);
      }
      parent = parent->get_subcommand(words[i]);
      typed += " " + words[i];
    }
  }

  [[noreturn]] void refuse_extra(const std::string& word) const {
    const CLI::App* command = &app_;
    std::string typed = "cistern";
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands().front();
      typed += " " + command->get_name();
    }
    if (!word.starts_with('-')) throw BadInput("{} is one argument too many; see `{} --help`", quote(word), typed);
    std::vector<std::string> names;
    for (const CLI::Option* option : command->get_options()) {
      if (option->nonpositional() && option->get_group() != kHidden) names.push_back(option->get_name());
    }
    throw BadInput("`{}` has no option {}; it takes {}{}", typed, quote(word), join(names),
                   command->get_option_no_throw("--set") ? ". Keys of the job are changed with --set KEY=VALUE" : "");
  }

  CLI::App* add(CLI::App& parent, const char* name, const char* description, const std::string& example,
                Action action) {
    CLI::App* command = parent.add_subcommand(name, description)->footer("Example:\n  cistern " + example);
    actions_.emplace_back(command, std::move(action));
    return command;
  }

  template <typename T>
  static CLI::Option* add_count(CLI::App* command, const char* name, T& value, const char* description,
                                uint64_t highest, uint64_t lowest = 1) {
    return command->add_option(name, value, description)->transform(whole_number(lowest, highest))->type_name("N");
  }

  static CLI::Option* add_choice(CLI::App* command, const char* name, std::string& value, const char* description,
                                 const std::vector<std::string>& choices) {
    const auto check = [choices](const std::string& text) {
      const bool known = std::find(choices.begin(), choices.end(), text) != choices.end();
      return known ? "" : fmt::format("must be one of {}, not {}", join(choices), quote(text));
    };
    return command->add_option(name, value, description)->check(check)->type_name(join(choices, "|"));
  }

  void add_set(CLI::App* command) {
    command->add_option("--set", in_.overrides, "Override a key of the job with a YAML value")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  void add_devices(CLI::App* command) {
    command->add_option("--devices", in_.devices, "GPUS is as cuda:0,1 or best:N (default: auto)")
        ->type_name("auto|cpu|GPUS");
  }

  void add_etcd(CLI::App* command, CoordinatorUse use) {
    uses_[command] = use;
    command
        ->add_option_function<std::string>(
            "--etcd", [this](const std::string& urls) { in_.etcd = urls; },
            "The etcd in which coordinators elect a leader (default: CISTERN_ETCD)")
        ->type_name("URL,URL");
    command->add_option("--etcd-prefix", in_.etcd_prefix, "The job's place in it (default: cistern)")
        ->type_name("NAME");
    command->add_option("--etcd-ca", in_.etcd_ca, "The authority that signed etcd's certificate")->type_name("FILE");
    command->add_option("--etcd-cert", in_.etcd_cert, "A client certificate for etcd")->type_name("FILE");
    command->add_option("--etcd-key", in_.etcd_key, "Its key")->type_name("FILE");
  }

  static void add_access(CLI::App* command) {
    CLI::Option* keys = command->add_option_function<std::string>(
        "--keys", choose_keys, "A folder from `cistern keygen` (default: CISTERN_KEYS)");
    command->add_flag_callback("--insecure", choose_insecure, "Use no keys, and trust whoever can connect")
        ->excludes(keys->type_name("DIR"));
  }

  void add_http(CLI::App* command, const char* description) {
    command->add_option("--http", in_.http, description)->type_name("[HOST:]PORT");
  }

  void add_watching(CLI::App* command) {
    add_http(command, "Serve a page about the job, /metrics, /healthz and /readyz to anybody there");
    add_trace(command);
  }

  void add_trace(CLI::App* command) {
    command->add_option("--trace", in_.trace, "Write a timeline of all roles, which Perfetto opens")->type_name("FILE");
  }

  void add_run_folder(CLI::App* command) {
    command->add_option("--out", in_.out, "The run folder")->type_name("DIR");
    add_set(command);
    command->add_flag("--resume", in_.resume, "Go on from the run folder's newest whole checkpoint");
    command->add_flag("--overwrite", in_.overwrite, "Delete the run folder's checkpoints and start again");
    command->add_option("--init-from", in_.init_from, "Start from the weights of another run")->type_name("DIR");
  }

  void add_checkpoint(CLI::App* command) {
    command->add_option("DIR", in_.target, "A run folder, or one of its checkpoints")->required();
    command->add_option("--step", in_.step, "The checkpoint to use (default: the newest)")->type_name("N|best");
  }

  CLI::Option* add_checkpoint_and_data(CLI::App* command) {
    add_checkpoint(command);
    add_set(command);
    add_devices(command);
    return command->add_option("--data", in_.data, "Files, folders or globs")->type_name("PATH");
  }

  void add_job_commands() {
    CLI::App* command = add(app_, "train", "Train a job on this machine",
                            "train job.yaml --out runs/first --set train.epochs=3", train);
    command->add_option("JOB", in_.target, "The job file")->required();
    add_run_folder(command);
    command->get_option("--out")->required();
    add_watching(command);
    add_devices(command);

    command = add(app_, "init", "Look at data and print a job file for it", "init clicks.csv > job.yaml", init);
    command->add_option("DATA", in_.data, "Files, folders, globs or file lists to train on")->required();
    command->add_option("--eval", in_.eval, "Data to evaluate on")->type_name("PATH")->allow_extra_args(false);
    command->add_option("--label", in_.labels, "A column to predict (default: a guess)")
        ->type_name("NAME")
        ->allow_extra_args(false);

    command = add(app_, "check", "Report on a job's data, check its model, and print its memory plan", "check job.yaml",
                  check);
    command->add_option("JOB", in_.target, "The job file")->required();
    add_set(command);
    add_devices(command);

    command = add(app_, "doctor", "Check this machine's GPUs, driver, libraries and limits", "doctor", doctor);
    add_access(command);
    add_devices(command);
    command->add_option("--coordinator", in_.coordinator, "Also try to reach this coordinator")->type_name("HOST:PORT");
    add_etcd(command, CoordinatorUse::kMayCheck);

    command = add(app_, "generate", "Write synthetic data and a job file for it",
                  "generate --preset light --rows 1000000 --out data", [this](const Arguments&) {
                    print_result(data::generate(generate_, in_.out) + "\n");
                    return 0;
                  });
    add_choice(command, "--preset", generate_.preset, "The model and its columns", {"light", "reference"})
        ->capture_default_str();
    add_count(command, "--rows", generate_.rows, "Rows of training data", 1e12)->required();
    command->add_option("--out", in_.out, "The folder to write")->required()->type_name("DIR");
    add_count(command, "--keys", generate_.keys, "Distinct keys, divided evenly among the slots", 1e18)
        ->capture_default_str();
    command->add_option("--exponent", generate_.exponent, "Of the ids' Zipf distribution")->capture_default_str();
    add_count(command, "--seed", generate_.seed, "Decides every value", 1e18, 0)->capture_default_str();

    command =
        add(app_, "bench", "Time training, and write a log into TRAIN_LOG_DIR", "bench light --batch-size 4096", bench);
    command->add_option("MODEL", in_.target, "light, reference, a model type such as dlrm, or a job file")->required();
    add_choice(command, "--mode", in_.mode, "sp: one GPU; mp: all", {"sp", "mp"})->capture_default_str();
    add_count(command, "--batch-size", in_.batch_size, "Replaces the job's (default: 64)", UINT32_MAX);
    add_choice(command, "--precision", in_.precision, "Replaces the job's (default: fp32)", {"fp32", "fp16", "bf16"});
    add_count(command, "--max-steps", in_.max_steps, "Steps to run, of which the first fifth warms up (default: 500)",
              1e12);
    command->add_option("--timeout", in_.timeout, "Fail after this long")->type_name("TIME")->capture_default_str();
    add_trace(command);
    add_set(command);
    add_devices(command);
  }

  void add_run_commands() {
    CLI::App* command = add(app_, "eval", "Score a checkpoint and print one JSON object",
                            "eval runs/first --data test.csv --step best", evaluate);
    add_checkpoint_and_data(command);
    add_count(command, "--evaluators", in_.evaluators, "Processes that share the data", 1024);

    command = add(app_, "predict", "Print one probability for each row, in input order",
                  "predict runs/first --data new.csv", predict);
    add_checkpoint_and_data(command)->required();

    command = add(app_, "status", "Show how a job is doing, or how it ended", "status runs/first --json", status);
    command->add_option("DIR", in_.target, "A run folder, or the coordinator's HOST:PORT");
    add_etcd(command, CoordinatorUse::kAsks);
    command->add_flag("--json", in_.json, "Print one JSON object");
    command->add_flag("--watch", in_.watch, "Show it again every second, until the job ends");
    add_access(command);

    command = add(app_, "scale", "Change the number of a running job's members",
                  "scale runs/first --trainers 4 --servers 2", scale);
    command->add_option("DIR", in_.target, "A run folder, or the coordinator's HOST:PORT");
    add_etcd(command, CoordinatorUse::kAsks);
    add_count(command, "--trainers", in_.trainers, "With 0, the job waits", 4096, 0);
    add_count(command, "--servers", in_.servers, "Shards move while training goes on", 4096);
    add_count(command, "--evaluators", in_.evaluators, "With 0, evaluations are skipped and the last one waits", 4096,
              0);
    add_access(command);

    CLI::App* checkpoint =
        app_.add_subcommand("checkpoint", "List or verify a run's checkpoints")->require_subcommand(1);
    checkpoint->footer("Example:\n  cistern checkpoint verify runs/first");
    add(*checkpoint, "list", "List them, oldest first", "checkpoint list runs/first", list_checkpoints)
        ->add_option("DIR", in_.target, "A run folder")
        ->required();
    add(*checkpoint, "verify", "Read every byte; exit with 1 if any is damaged", "checkpoint verify runs/first",
        verify_checkpoints)
        ->add_option("DIR", in_.target, "A run folder")
        ->required();
  }

  void add_tables() {
    CLI::App* tables = app_.add_subcommand("tables", "List, create or drop a service's tables")->require_subcommand(1);
    tables->footer("Example:\n  cistern tables list 127.0.0.1:7070");
    const auto add_one = [&](const char* name, const char* description, const std::string& rest, Action action) {
      CLI::App* command =
          add(*tables, name, description, fmt::format("tables {} 127.0.0.1:7070{}", name, rest), std::move(action));
      command->add_option("DIR", in_.target, "A run folder, or the coordinator's HOST:PORT");
      add_etcd(command, CoordinatorUse::kAsks);
      add_access(command);
      return command;
    };
    // DIR can be left out, and then the one word is the name.
    const auto add_name = [this](CLI::App* command, const char* description) {
      const CLI::Option* name = command->add_option("NAME", table_.name, description);
      command->callback([this, name] {
        if (name->count() == 0) std::swap(table_.name, in_.target);
      });
    };
    add_one("list", "List tables and tensors, by name", "", list_tables)
        ->add_flag("--json", in_.json, "Print one JSON list");

    CLI::App* command = add_one("create", "Create one, unless it exists with these very settings",
                                " users --dim 16 --optimizer adagrad --with lr=0.05",
                                [this](const Arguments&) { return create_table(in_, table_); });
    add_name(command, "Any text of up to 512 bytes");
    CLI::Option* dim = add_count(command, "--dim", table_.dim, "A table: the values in each row", kMaxRowFloats);
    add_count(command, "--shape", table_.shape, "A tensor: its extents", UINT32_MAX)
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("N,N")
        ->excludes(dim);
    add_choice(command, "--optimizer", table_.optimizer, "As in the job file", optimizer_types())
        ->capture_default_str();
    command->add_option("--with", table_.settings, "A setting of the optimizer; can be repeated")
        ->type_name("KEY=NUMBER")
        ->allow_extra_args(false);
    command
        ->add_option("--init", table_.init,
                     "zeros (a tensor's default), uniform (a table's), ones, a number or LOW,HIGH")
        ->type_name("VALUE");
    add_count(command, "--admit-after", table_.admit_after, "Create a row once so many pushes held its key",
              kMaxSightings)
        ->needs(dim);
    add_count(command, "--expire-after", table_.expire_after, "Forget a key after so many steps without a push", 1e18,
              0)
        ->needs(dim);

    command = add_one("drop", "Remove one for good, and free its memory and disk", " users",
                      [this](const Arguments&) { return drop_table(in_, table_); });
    add_name(command, "A table or tensor");
    command->add_flag("--missing-ok", table_.missing_ok, "Succeed if there is none of that name");
  }

  void add_conversions() {
    CLI::App* command = add(app_, "export", "Write a checkpoint as Parquet, safetensors or ONNX",
                            "export runs/first --format onnx --out model.onnx",
                            [this](const Arguments&) { return export_weights(in_, export_); });
    add_checkpoint(command);
    add_choice(command, "--format", export_.format, "Tables, all weights, or the whole model",
               {"parquet", "safetensors", "onnx"})
        ->required();
    command->add_option("--out", in_.out, "The file to write; for Parquet, a new folder")
        ->required()
        ->type_name("PATH");
    command->add_flag("--overwrite", in_.overwrite, "Replace the file if it exists");
    command->add_option("--only", export_.only, "Just this table or tensor; can be repeated")
        ->type_name("NAME")
        ->allow_extra_args(false);
    add_count(command, "--since", export_.since, "Parquet: just the rows that changed after this step", 1e18, 0);
    command->add_flag("--external-data", export_.external_data, "ONNX: weights in PATH.data, as they are beyond 2 GiB");

    const std::string example =
        "import hugectr dcn.json --dense _dense_9000.model --sparse 0_sparse_9000.model --train file_list.txt --out "
        "runs/dcn";
    CLI::App* import = app_.add_subcommand("import", "Take over another tool's job and weights")->require_subcommand(1);
    import->footer("Example:\n  cistern " + example);
    command = add(*import, "hugectr", "Turn a graph into a job file, and its model files into a run folder", example,
                  [this](const Arguments&) { return import_hugectr(in_, import_); });
    command->add_option("GRAPH", in_.target, "The graph or configuration, in JSON")->required();
    command->add_option("--out", in_.out, "A new folder (default: print the job)")->type_name("DIR");
    command->add_option("--dense", import_.dense_model, "The dense model")->type_name("FILE");
    command->add_option("--sparse", import_.sparse_models, "A sparse model for each embedding")->type_name("DIR");
    command->add_option("--train", import_.train, "File lists, trained in order")->type_name("PATH");
    command->add_option("--eval", import_.eval, "File lists to evaluate")->type_name("PATH");
    add_count(command, "--slot-sizes", import_.slot_sizes, "The reader's slot_size_array; 0 if it had none", 1ULL << 48,
              0)
        ->delimiter(',')
        ->type_name("N,N");
    command->add_option("--columns", import_.columns, "Labels, dense columns, slots (default: by _metadata.json)")
        ->delimiter(',')
        ->type_name("NAME,NAME");
    add_set(command);
  }

  CLI::App* add_member(const char* role, const char* description, Action action) {
    CLI::App* command =
        add(app_, role, description, role + std::string(" --coordinator 127.0.0.1:7070"), std::move(action));
    command
        ->add_option("--coordinator", in_.coordinator, "Where the coordinator listens (default: CISTERN_COORDINATOR)")
        ->type_name("HOST:PORT");
    add_etcd(command, CoordinatorUse::kJoins);
    command->add_option("--job", in_.job, "Join only the job of this name")->type_name("NAME");
    add_count(command, "--threads", in_.threads, "Threads that compute (default: one for each core)", 1024);
    command->add_flag("--supervised", in_.supervised, "Under a scheduler: wait for a job for any length of time");
    add_http(command, "Serve /metrics, /healthz and /readyz to anybody there");
    add_access(command);
    command
        ->add_option_function<std::vector<std::string>>(
            "--allow", [](const std::vector<std::string>& folders) { std::ranges::for_each(folders, allow_folder); },
            "Follow the coordinator's paths only into this folder; can be repeated")
        ->allow_extra_args(false)
        ->type_name("DIR");
    return command;
  }

  void add_listen(CLI::App* command) {
    command->add_option("--listen", in_.listen, "Port 0 takes a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command->add_option("--advertise", in_.advertise, "What other hosts dial (default: where it listens)")
        ->type_name("HOST[:PORT]");
  }

  void add_roles() {
    CLI::App* command = add(app_, "coordinator", "Lead a job whose roles are started one by one; prints its address",
                            "coordinator job.yaml --out runs/first --listen 127.0.0.1:7070", coordinator);
    command->add_option(
        "JOB", in_.target,
        "The job file; without one, or with only name, cluster and checkpoint, it is a service for clients");
    add_run_folder(command);
    add_listen(command);
    add_access(command);
    add_watching(command);
    add_etcd(command, CoordinatorUse::kLeads);
    command->add_option("--etcd-ttl", in_.etcd_ttl, "A standby takes over from a leader that is silent for this long")
        ->type_name("TIME")
        ->capture_default_str();
    add_count(command, "--servers", in_.servers, "Servers to wait for (default: the job's, or 1)", 4096);
    command->add_option("--member-timeout", in_.member_timeout, "Give up a member that is silent for this long")
        ->type_name("TIME")
        ->capture_default_str();
    command->add_flag("--supervised", in_.supervised, "Under a scheduler: do not run a job that has succeeded again");
    command->add_flag("--launched", in_.launched)->group(kHidden);

    command = add_member("server", "Hold shards of the weights", server);
    add_listen(command);
    command->add_option("--data-dir", in_.data_dir, "A folder on a local disk (default: the temporary folder)")
        ->type_name("DIR");

    command = add_member("trainer", "Train on the splits that the coordinator leases", trainer);
    add_devices(command);
    add_count(command, "--trainers-there", in_.trainers, "With train.entry: those that share its GPU, itself included",
              4096);
    add_count(command, "--evaluators-there", in_.evaluators, "Likewise. Both are 1 by default", 4096, 0);
    CLI::Option* pair = command->add_flag("--with-evaluator", in_.with_evaluator, "Also run one, on the same devices");
    command->add_option("--evaluator-http", in_.evaluator_http, "That evaluator's --http")
        ->needs(pair)
        ->type_name("[HOST:]PORT");
    command->add_option("--pad-steps", in_.pad_steps, "Make each step take this long, as on another device")
        ->type_name("TIME");

    command = add_member("evaluator", "Score snapshots", evaluator);
    add_devices(command);
    command->add_flag("--launched", in_.launched)->group(kHidden);
  }

  void add_keygen() {
    CLI::App* command =
        add(app_, "keygen", "Make a cluster's keys, or add or revoke a client's",
            "keygen keys --client alice --out alice-keys", [this](const Arguments&) { return keygen(in_, keygen_); });
    const auto named = [](const std::string& name) { return name.empty() ? "needs a name" : ""; };
    command->add_option("DIR", in_.target, "The cluster's key folder; without an option, a new one")->required();
    CLI::Option* client =
        command->add_option("--client", keygen_.client, "Let in one more client")->check(named)->type_name("NAME");
    CLI::Option* out = command->add_option("--out", in_.out, "A new folder for that client")->type_name("DIR");
    client->needs(out->needs(client));
    command->add_option("--revoke", keygen_.revoke, "Shut a client out")
        ->check(named)
        ->excludes(client)
        ->type_name("NAME");
  }

  void add_completion() {
    CLI::App* command =
        add(app_, "completion", "Print the script with which a shell completes this command",
            "completion bash > ~/.local/share/bash-completion/completions/cistern", [](const Arguments& arguments) {
              print_result(completion_script(arguments.target));
              return 0;
            });
    add_choice(command, "SHELL", in_.target, "Your shell", {"bash", "zsh", "fish"})->required();
  }

  CLI::App app_{"Cistern trains models on parameter servers, and scores them while it does.", "cistern"};
  Arguments in_;
  data::GenerateOptions generate_;
  TableArguments table_;
  ExportArguments export_;
  ImportArguments import_;
  KeygenArguments keygen_;
  std::vector<std::pair<const CLI::App*, Action>> actions_;
  std::map<const CLI::App*, CoordinatorUse> uses_;
};

}  // namespace

int run_command_line(const std::vector<std::string>& words) {
  try {
    return CommandLine().run(words);
  } catch (const OutputClosed&) {
    return 128 + SIGPIPE;
  }
}

}  // namespace cistern::cli
