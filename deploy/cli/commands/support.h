#pragma once

#include <string>
#include <string_view>

#include "common/nn/devices.h"
#include "deploy/cli/commands/commands.h"
#include "deploy/cli/launcher.h"

/// What several commands share.
namespace cistern::cli {

/// Writes to standard output. Throws Error if that fails.
void print_result(std::string_view text);

/// The lines that open train.log, up to the model's summary.
std::string describe_run(const Arguments& arguments, const Job& job);

/// Throws BadInput, naming `option`, unless `text` is a duration above 0.
Duration duration_of(const std::string& option, const std::string& text);

/// Decides how many trainers and evaluators the launch has, and where each role runs. Throws BadInput.
std::vector<Placement> staff(Launch& launch, const nn::DeviceChoice& devices);

/// Throws the error that the outcome's exit status stands for, if it is 1 or 2.
void throw_if_failed(const LaunchOutcome& outcome, const std::string& advice = "");

}  // namespace cistern::cli
