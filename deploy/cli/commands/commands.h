#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The commands. Each returns its exit status, or throws BadInput for status 2 and Error for status 1.
namespace cistern::cli {

/// What the command line can say. Each command reads the fields that it has options for.
struct Arguments {
  std::string command_line;
  std::vector<std::string> words;  ///< Of the command line, after the program's name.
  std::string target;              ///< The job file, run folder, address or model that a command is about.
  std::vector<std::string> overrides;
  std::string devices = "auto";
  size_t threads = 0;  ///< 0: all cores.

  std::string out;
  bool resume = false;
  bool overwrite = false;
  std::string init_from;

  std::vector<std::string> data;
  std::vector<std::string> eval;
  std::vector<std::string> labels;
  std::string step;
  std::optional<uint32_t> evaluators;
  bool json = false;
  bool watch = false;
  std::string http;
  std::string trace;

  std::string coordinator;
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  std::string job;  ///< The name of the only job that a member may join; "": any.
  std::string data_dir;
  std::optional<uint32_t> servers;
  std::optional<uint32_t> trainers;
  std::optional<std::string> member_timeout;
  bool supervised = false;
  bool with_evaluator = false;
  std::string evaluator_http;
  bool launched = false;  ///< By the launcher or an evaluator, which then talks to it through descriptors.

  std::optional<std::string> etcd;  ///< Unset: as the environment says. "": none.
  std::string etcd_prefix;
  std::string etcd_ca;
  std::string etcd_cert;
  std::string etcd_key;
  std::string etcd_ttl = "10s";

  std::string mode = "sp";
  std::optional<uint32_t> batch_size;
  std::string precision;
  std::optional<uint64_t> max_steps;
  std::string timeout = "15m";
  std::optional<std::string> pad_steps;
};

int train(const Arguments& arguments);
int init(const Arguments& arguments);
int check(const Arguments& arguments);
int doctor(const Arguments& arguments);
int evaluate(const Arguments& arguments);
int predict(const Arguments& arguments);
int bench(const Arguments& arguments);
int scale(const Arguments& arguments);
int status(const Arguments& arguments);
int list_checkpoints(const Arguments& arguments);
int verify_checkpoints(const Arguments& arguments);

int coordinator(const Arguments& arguments);
int server(const Arguments& arguments);
int trainer(const Arguments& arguments);
int evaluator(const Arguments& arguments);

}  // namespace cistern::cli
