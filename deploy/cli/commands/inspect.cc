#include <filesystem>

#include "common/base/text.h"
#include "common/net/address.h"
#include "common/net/envelope.h"
#include "common/net/exchange.h"
#include "deploy/cli/checkpoint_choice.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/run_folder.h"
#include "deploy/cli/status_text.h"

namespace cistern::cli {
namespace {

namespace fs = std::filesystem;

constexpr Duration kStatusPatience = std::chrono::seconds(5);

std::string ask_status(const std::string& address) {
  net::Draft draft(1);
  draft->setStatus();
  return net::ask(net::Address::parse(address).text(), draft.finish(), kStatusPatience);
}

std::string status_of_folder(const std::string& folder) {
  const std::string summary = folder + "/summary.json";
  if (!fs::exists(summary) && is_running(folder)) {
    try {
      return ask_status(read_file(folder + kAddressFile, kKiB));
    } catch (const BadInput&) {
      if (!fs::exists(summary)) return R"({"state": "starting", "step": 0, "members": []})";
    } catch (const Error&) {
      if (!fs::exists(summary)) throw;
    }
  }
  if (fs::exists(summary)) return read_file(summary, 64 * kMiB);
  if (!fs::exists(folder + "/train.log"))
    throw BadInput("{} is no run folder; name what `cistern train --out` wrote", folder);
  throw Error("the job in {} was killed before it could write its summary; go on with --resume", folder);
}

}  // namespace

int status(const Arguments& arguments) {
  const std::string& target = arguments.target;
  const bool is_address = !fs::is_directory(target) && target.find(':') != std::string::npos;
  const StatusText text(is_address ? ask_status(target) : status_of_folder(target));
  print_result(arguments.json ? text.as_status() + "\n" : text.report());
  return 0;
}

int list_checkpoints(const Arguments& arguments) {
  for (const auto& checkpoint : require_checkpoints(arguments.target)) {
    std::string content;
    try {
      const ps::Manifest manifest = ps::read_manifest(checkpoint.folder);
      uint64_t rows = 0;
      for (size_t id = 0; id < manifest.tables.size(); ++id)
        rows += manifest.tables[id].is_dense() ? 0 : manifest.rows.at(id);
      content = format_count(rows) + " rows";
      if (checkpoint.evaluation) content += ", " + ps::describe(checkpoint.evaluation->metrics);
    } catch (const Error& error) {
      content = fmt::format("damaged: {}", error.what());
    }
    print_result(fmt::format("step {}\t{}\t{}\n", checkpoint.step, checkpoint.folder, content));
  }
  return 0;
}

int verify_checkpoints(const Arguments& arguments) {
  int status = 0;
  for (const auto& checkpoint : require_checkpoints(arguments.target)) {
    const auto problems = ps::verify_checkpoint(checkpoint.folder);
    print_result(
        fmt::format("step {}\t{}\t{}\n", checkpoint.step, checkpoint.folder, problems.empty() ? "whole" : "damaged"));
    for (const std::string& problem : problems) print_result("  " + problem + "\n");
    if (!problems.empty()) status = 1;
  }
  return status;
}

}  // namespace cistern::cli
