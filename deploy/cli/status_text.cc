#include "deploy/cli/status_text.h"

#include <nlohmann/json.hpp>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cistern::cli {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
T field(const Json& json, const char* name) {
  const auto found = json.find(name);
  return found == json.end() || found->is_null() ? T() : found->get<T>();
}

std::string count(const Json& json, const char* name) {
  return format_count(static_cast<uint64_t>(field<double>(json, name)));
}

std::string rate(const Json& json) { return ps::format_rate(field<double>(json, "samples_per_second")) + " samples/s"; }

std::string scores(const Json& evaluation) {
  if (evaluation.is_null()) return "none yet";
  const ps::EvaluationRecord record = ps::read_evaluation(evaluation.dump());
  return fmt::format("{} (step {})", printable(ps::describe(record)), format_count(record.step));
}

std::string pace(const Json& json) {
  auto state = field<std::string>(json, "state");
  if (state != "training") return state;
  std::string text = rate(json);
  if (!field<Json>(json, "loss").is_null()) text += fmt::format(", loss {:.4f}", field<double>(json, "loss"));
  if (!field<Json>(json, "seconds_left").is_null()) {
    text += ", " + format_duration(from_seconds(std::min(field<double>(json, "seconds_left"), 1e9))) + " left";
  }
  return text;
}

std::string member_line(const Json& member) {
  std::string note = field<std::string>(member, "device");
  if (member.contains("batches")) note += ", " + count(member, "batches") + " batches";
  if (member.contains("rows")) {
    note = fmt::format("{}, {} shards, {} backups, {} rows, {}, {} keys served", field<std::string>(member, "address"),
                       count(member, "shards"), count(member, "backups"), count(member, "rows"),
                       format_bytes(field<uint64_t>(member, "memory_bytes")), count(member, "keys_served"));
    note += fmt::format(", {:.1f}% from memory, {} on disk", 100 * field<double>(member, "hit_rate"),
                        format_bytes(field<uint64_t>(member, "disk_bytes")));
  }
  return fmt::format("{:<13} {:<9} pid {} on {}  {}\n", field<std::string>(member, "name"),
                     field<std::string>(member, "state"), field<uint64_t>(member, "pid"),
                     field<std::string>(member, "host"), note);
}

}  // namespace

StatusText::StatusText(const std::string& json) : json_(std::make_unique<Json>(Json::parse(json, nullptr, false))) {
  Json& read = *json_;
  if (!read.is_object()) throw Error("{} is not a job's status", quote(json));
  if (!read.contains("status")) return;
  read["state"] = read["status"];
  read["step"] = field<uint64_t>(read, "steps");
  read["detail"] = field<std::string>(read, "reason");
}

StatusText::~StatusText() = default;

bool StatusText::is_status(std::string_view json) { return Json::accept(json); }

std::optional<ps::ScaleRequest> StatusText::scale_request() const {
  const auto scale = field<Json>(*json_, "scale");
  if (scale.is_null()) return std::nullopt;
  const auto asked = [&](const char* role) {
    return scale.at(role).is_null() ? std::nullopt : std::optional(scale.at(role).get<uint32_t>());
  };
  return ps::ScaleRequest{field<uint64_t>(scale, "request"), asked("trainers"), asked("servers"), asked("evaluators")};
}

std::vector<int> StatusText::pids(const std::vector<std::string>& states) const {
  std::vector<int> pids;
  for (const Json& member : field<Json>(*json_, "members")) {
    const auto state = field<std::string>(member, "state");
    if (std::ranges::find(states, state) != states.end()) pids.push_back(field<int>(member, "pid"));
  }
  return pids;
}

std::string StatusText::state() const { return field<std::string>(*json_, "state"); }

bool StatusText::is_over() const { return state() == "succeeded" || state() == "stopped" || state() == "failed"; }

std::string StatusText::detail() const { return field<std::string>(*json_, "detail"); }

std::string StatusText::progress() const {
  const std::string total = field<uint64_t>(*json_, "total_steps") == 0 ? "" : " of " + count(*json_, "total_steps");
  return fmt::format("step {}{}: {}", count(*json_, "step"), total,
                     detail().empty() ? pace(*json_) : printable(detail()));
}

std::string StatusText::bar(size_t width) const {
  constexpr size_t kCells = 16;
  const double share =
      std::min(field<double>(*json_, "step") / std::max(field<double>(*json_, "total_steps"), 1.0), 1.0);
  const std::string filled(static_cast<size_t>(share * kCells), '#');
  const std::string line =
      fmt::format("{:3.0f}% [{:.<{}}] step {}, {}", 100 * share, filled, kCells, count(*json_, "step"), pace(*json_));
  return line.substr(0, width);
}

std::string StatusText::evaluation() const {
  const auto evaluation = field<Json>(*json_, "eval");
  return evaluation.is_null() ? "" : "evaluation: " + scores(evaluation);
}

std::string StatusText::outcome() const {
  const Json& json = *json_;
  const bool has_rate = field<double>(json, "samples_per_second") > 0;
  const std::string speed = has_rate ? rate(json) + ", " : "";
  std::string text = fmt::format("{}: {} steps, {} samples, {}{} embedding rows, {}\n",
                                 field<std::string>(json, "state"), count(json, "step"), count(json, "samples"), speed,
                                 count(json, "rows"), format_duration(from_seconds(field<double>(json, "seconds"))));
  if (const auto setbacks = field<Json>(json, "setbacks"); field<uint64_t>(setbacks, "rollbacks") > 0) {
    text += fmt::format("went back: {} steps in all, after losing servers\n", count(setbacks, "steps_repeated"));
  }
  if (field<bool>(json, "stopped_early") && field<std::string>(json, "state") == "succeeded") text += detail() + "\n";
  if (field<uint64_t>(json, "skipped_batches") > 0) {
    text += fmt::format("skipped: {} batches whose gradients were not finite\n", count(json, "skipped_batches"));
  }
  return text + fmt::format("last evaluation: {}\nbest evaluation: {}\n", scores(field<Json>(json, "eval")),
                            scores(field<Json>(json, "best")));
}

std::string StatusText::report() const {
  std::string text = is_over() ? "" : progress() + "\n";
  if (is_over() && !detail().empty() && field<std::string>(*json_, "state") != "succeeded") text = detail() + "\n";
  text += outcome();
  if (const auto limit = field<std::string>(*json_, "limited_by"); !limit.empty()) {
    const auto wanted = field<Json>(*json_, "wanted");
    text += fmt::format("limited by: {}; wanted: {} trainers, {} servers, {} evaluators\n", limit,
                        count(wanted, "trainers"), count(wanted, "servers"), count(wanted, "evaluators"));
  }
  if (field<uint64_t>(*json_, "moves_left") > 0)
    text += fmt::format("moving: {} copies of shards\n", count(*json_, "moves_left"));
  for (const Json& member : field<Json>(*json_, "members")) text += member_line(member);
  return printable(text);
}

std::string StatusText::as_status() const { return json_->dump(); }

std::string StatusText::as_summary(const std::string& state, const std::string& reason) const {
  Json summary{{"name", field<std::string>(*json_, "name")},
               {"status", state},
               {"reason", reason},
               {"steps", field<uint64_t>(*json_, "step")}};
  for (const char* name : {"samples", "skipped_batches", "rows"}) summary[name] = field<uint64_t>(*json_, name);
  for (const char* name : {"seconds", "samples_per_second"}) summary[name] = field<double>(*json_, name);
  for (const char* name : {"eval", "best", "checkpoint"}) summary[name] = field<Json>(*json_, name);
  summary["members"] = Json::array();
  return summary.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string StatusText::part(const std::string& name) const { return field<Json>(*json_, name.c_str()).dump(); }

}  // namespace cistern::cli
