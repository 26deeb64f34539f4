#include "ps/convert/export.h"

#include <filesystem>

#include "deploy/cli/checkpoint_choice.h"
#include "deploy/cli/commands/convert.h"
#include "deploy/cli/commands/support.h"
#include "deploy/cli/staged_output.h"

namespace cistern::cli {
namespace {

void check_options(const Arguments& arguments, const ExportArguments& own) {
  if (arguments.overwrite && own.format == "parquet")
    throw BadInput("--overwrite replaces only a file; Parquet needs a new or empty folder");
  if (own.since && own.format != "parquet") throw BadInput("--since goes with --format parquet");
  if (own.external_data && own.format != "onnx") throw BadInput("--external-data goes with --format onnx");
  if (!own.only.empty() && own.format == "onnx") throw BadInput("an ONNX model needs all weights; leave out --only");
}

Job native_job_of(const std::string& checkpoint) {
  const std::string text = ps::read_manifest(checkpoint).job;
  if (text.empty() || parse_job(text, checkpoint + "/job").has_entries()) {
    throw BadInput(
        "the model of {} is your own code; export safetensors, or load it with cistern.torch.load and use "
        "torch.onnx",
        checkpoint);
  }
  return job_of(checkpoint, {});
}

// Rows that changed only in steps that the run took back would be missed.
void refuse_abandoned_step(const std::string& checkpoint, uint64_t since) {
  const std::filesystem::path run_folder = std::filesystem::path(checkpoint).parent_path().parent_path();
  for (const std::string& folder : ps::find_set_aside(run_folder)) {
    if (!std::filesystem::path(folder).filename().string().starts_with(fmt::format("damaged-step-{:010}", since)))
      continue;
    throw BadInput("the run went back behind step {}, as {} shows; export the whole tables", since, folder);
  }
}

void refuse_to_replace(const std::string& file) {
  if (std::error_code ignored; std::filesystem::is_regular_file(file, ignored))
    throw BadInput("{} exists; add --overwrite to replace it, or choose another --out", file);
}

}  // namespace

int export_weights(const Arguments& arguments, const ExportArguments& own) {
  check_options(arguments, own);
  const std::string checkpoint = choose_checkpoint(arguments.target, arguments.step);
  if (own.since) refuse_abandoned_step(checkpoint, *own.since);
  const std::optional<Job> job = own.format == "onnx" ? std::optional(native_job_of(checkpoint)) : std::nullopt;
  const StagedOutput out(arguments.out,
                         own.format == "parquet" ? StagedOutput::Kind::kFolder : StagedOutput::Kind::kFile);
  if (!arguments.overwrite) refuse_to_replace(arguments.out);
  if (!arguments.overwrite && job) refuse_to_replace(arguments.out + ".data");

  convert::SortedWeights weights(checkpoint, {own.only, own.since}, out.scratch());
  uint64_t rows = 0;
  for (const auto& table : weights.tables()) rows += table.rows;
  std::string counted = format_count(rows);
  std::string written = arguments.out;
  if (own.format == "parquet") {
    const uint64_t changed = convert::write_parquet(weights, out.path());
    if (own.since) counted = fmt::format("{} of {}", format_count(changed), counted);
  } else if (!job) {
    convert::write_safetensors(weights, out.path());
  } else if (convert::write_onnx(weights, *job, out.path(), own.external_data)) {
    out.publish(".data");
    written += fmt::format(" and {}.data", arguments.out);
  }
  out.publish();
  print_result(fmt::format("exported step {} to {}\ntables: {}, rows: {}, tensors: {}\n", weights.manifest().step(),
                           written, weights.tables().size(), counted, weights.tensors().size()));
  return 0;
}

}  // namespace cistern::cli
