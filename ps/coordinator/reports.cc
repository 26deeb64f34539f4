#include "ps/coordinator/reports.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "ps/client/stages.h"

namespace cistern::ps {
namespace {

using Json = nlohmann::ordered_json;

// Names and messages may hold any bytes.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

const std::optional<double>* find_in(const Metrics& metrics, std::string_view name) {
  const auto found = std::ranges::find(metrics, name, &Metrics::value_type::first);
  return found == metrics.end() ? nullptr : &found->second;
}

// Of a record or a set.
template <typename Scores>
void write_scores(const Scores& scores, Json& out) {
  out["samples"] = scores.samples;
  for (const auto& [name, value] : scores.metrics) out[name] = or_null(value);
  out["unseen_key_share"] = scores.unseen_key_share;
}

template <typename Scores>
void read_scores(const Json& in, Scores& scores) {
  scores.samples = in.at("samples");
  scores.unseen_key_share = in.at("unseen_key_share");
  // The metrics are what lies between these two keys.
  for (auto field = std::next(in.find("samples")); field != in.end() && field.key() != "unseen_key_share"; ++field) {
    scores.metrics.emplace_back(field.key(), field->is_null() ? std::nullopt : std::optional(field->get<double>()));
  }
}

std::string describe_scores(const Metrics& metrics, uint64_t samples) {
  return fmt::format("{} on {} examples", describe(metrics), format_count(samples));
}

Json scores(const std::optional<EvaluationRecord>& record) {
  if (!record) return nullptr;
  Json json{{"step", record->step}};
  write_scores(*record, json);
  for (const SetScores& set : record->sets) write_scores(set, json["sets"][set.name]);
  if (record->failures.count == 0) return json;
  json.update({{"incomplete", true}, {"failed", record->failures.count}, {"failures", Json::array()}});
  for (const auto& [example, reason] : record->failures.named)
    json["failures"].push_back({{"example", example}, {"reason", reason}});
  return json;
}

Json trend_json(const Trend& trend) {
  return {{"step", trend.step},           {"metric", trend.metric},
          {"best", or_null(trend.best)},  {"since_best", trend.since_best},
          {"since_cut", trend.since_cut}, {"lr_scale", trend.rate_scale}};
}

Trend trend_from(const Json& in) {
  const Json& best = in.at("best");
  return {.step = in.at("step"),
          .metric = in.at("metric"),
          .best = best.is_null() ? std::nullopt : std::optional(best.get<double>()),
          .since_best = in.at("since_best"),
          .since_cut = in.at("since_cut"),
          .rate_scale = in.at("lr_scale")};
}

double mean(double sum, uint64_t count) { return count == 0 ? 0 : sum / static_cast<double>(count); }

Json describe(const MemberStatus& member) {
  const Identity& identity = member.identity;
  Json json{{"name", member.name},
            {"role", name_of(identity.role)},
            {"host", identity.host},
            {"pid", identity.pid},
            {"state", member.state},
            {"resident_bytes", member.usage.resident_bytes},
            {"peak_memory_bytes", member.usage.peak_resident_bytes},
            {"cpu_seconds", member.usage.cpu_seconds}};
  if (identity.role == Role::kServer) {
    json.update({{"address", identity.address},
                 {"shards", member.shards},
                 {"backups", member.backups},
                 {"longest_hold_seconds", member.server.longest_hold_seconds},
                 {"rows", member.server.rows},
                 {"memory_bytes", member.server.memory_bytes},
                 {"disk_bytes", member.server.disk_bytes},
                 {"hit_rate", member.server.hit_rate},
                 {"keys_served", member.server.keys_served}});
  } else if (identity.role != Role::kClient) {
    json["device"] = identity.device;
  }
  if (identity.role == Role::kTrainer) {
    json.update({{"batches", member.totals.batches}, {"compute_seconds", member.totals.compute_seconds}});
  }
  return json;
}

Json describe_steps(const TrainingTotals& totals, const monitor::Histogram& times) {
  Json json;
  json["step_seconds"] = {{"p50", times.quantile(0.5)}, {"p90", times.quantile(0.9)}, {"p99", times.quantile(0.99)}};
  for (const auto& [stage, seconds] : stages_of(totals)) json["stage_seconds"][stage] = mean(seconds, totals.batches);
  return json;
}

Json figures(const Status& status) {
  Json json{{"samples", status.applied.samples},
            {"skipped_batches", status.applied.skipped},
            {"seconds", status.seconds},
            {"samples_per_second", status.samples_per_second},
            {"rows", status.rows},
            {"staleness",
             {{"mean", mean(static_cast<double>(status.totals.staleness), status.totals.batches)},
              {"max", status.totals.worst_staleness}}},
            {"eval", scores(status.evaluation)},
            {"best", scores(status.best)},
            {"checkpoint", status.checkpoint.empty() ? Json() : Json(status.checkpoint)}};
  if (status.stopped_early) json["stopped_early"] = true;
  if (status.totals.batches > 0) json.update(describe_steps(status.totals, status.step_times));
  if (const auto& steady = status.steady) {
    json["steady"] = {{"warmup_steps", steady->warmup_steps},
                      {"samples_per_second", steady->samples_per_second},
                      {"loss", steady->loss},
                      {"seconds", steady->seconds},
                      {"batches", steady->totals.batches},
                      {"bytes_sent", steady->traffic.sent},
                      {"bytes_received", steady->traffic.received}};
    json["steady"].update(describe_steps(steady->totals, steady->step_times));
  }
  json["setbacks"] = {{"failovers", status.setbacks.failovers},
                      {"rollbacks", status.setbacks.rollbacks},
                      {"steps_repeated", status.setbacks.steps_repeated},
                      {"coordinator_restarts", status.setbacks.coordinator_restarts}};
  json["members"] = Json::array();
  for (const MemberStatus& member : status.members) json["members"].push_back(describe(member));
  return json;
}

}  // namespace

const std::optional<double>* EvaluationRecord::find(const std::string& figure) const {
  for (const SetScores& set : sets) {
    if (!figure.starts_with(set.name + "/")) continue;
    if (const auto* found = find_in(set.metrics, figure.substr(set.name.size() + 1))) return found;
  }
  return find_in(metrics, figure);
}

std::optional<double> Ranking::value_of(const EvaluationRecord& record) const {
  const std::optional<double>* value = record.find(metric);
  if (value == nullptr || record.failures.count > 0 || !std::isfinite(value->value_or(0))) return std::nullopt;
  return *value;
}

bool Ranking::beats(const EvaluationRecord& candidate, const std::optional<EvaluationRecord>& holder) const {
  const auto ours = value_of(candidate);
  if (!holder) return ours.has_value();
  const auto theirs = value_of(*holder);
  return ours && (!theirs || (higher_is_better ? *ours > *theirs : *ours < *theirs));
}

std::string to_text(const Trend& trend) { return trend == Trend() ? "" : dump(trend_json(trend)); }

Trend read_trend(const std::string& text) {
  try {
    return text.empty() ? Trend() : trend_from(Json::parse(text));
  } catch (const Json::exception& error) {
    throw Error("its record of early stopping and plateaus cannot be read: {}", error.what());
  }
}

std::string to_json(const TrainingRecord& record) {
  return dump({{"kind", "train"},
               {"step", record.step},
               {"samples", record.samples},
               {"seconds", record.seconds},
               {"samples_per_second", record.samples_per_second},
               {"loss", record.loss},
               {"staleness", record.staleness},
               {"recomputed", record.recomputed},
               {"lr", record.learning_rate},
               {"compute_share", record.compute_share},
               {"data_share", record.data_share},
               {"server_share", record.server_share}});
}

std::string to_json(const EvaluationRecord& record) {
  if (record.result != EvaluationRecord::Result::kDone) {
    const char* kind = record.result == EvaluationRecord::Result::kSkipped ? "eval_skipped" : "eval_failed";
    return dump({{"kind", kind}, {"step", record.step}, {"reason", record.reason}});
  }
  Json json{{"kind", "eval"}};
  json.update(scores(record));
  json.update(
      {{"evaluators", record.evaluators}, {"seconds", record.seconds}, {"finished_at_step", record.finished_at_step}});
  if (record.trend != Trend()) json["trend"] = trend_json(record.trend);
  return dump(json);
}

std::string to_json(const Status& status) {
  Json json{{"name", status.name},
            {"state", status.state},
            {"detail", status.detail},
            {"step", status.applied.batches},
            {"total_steps", status.total_steps},
            {"seconds_left", or_null(status.seconds_left)},
            {"loss", status.training ? Json(status.training->loss) : Json()}};
  const Headcount& wanted = status.advice.wanted;
  json["limited_by"] = status.advice.limited_by.empty() ? Json() : Json(status.advice.limited_by);
  json["wanted"] = {{"trainers", wanted.trainers}, {"servers", wanted.servers}, {"evaluators", wanted.evaluators}};
  json["moves_left"] = status.moves_left;
  json["coordinator"] = {{"host", status.coordinator.host}, {"pid", status.coordinator.pid}};
  if (const auto& request = status.scale_request) {
    json["scale"] = {{"request", request->number},
                     {"trainers", or_null(request->trainers)},
                     {"servers", or_null(request->servers)},
                     {"evaluators", or_null(request->evaluators)}};
  }
  json.update(figures(status));
  return dump(json);
}

std::string to_summary(const Status& status) {
  Json json{{"name", status.name}, {"status", status.state}};
  if (!status.detail.empty()) json["reason"] = status.detail;
  json["steps"] = status.applied.batches;
  json.update(figures(status));
  return dump(json, 2) + "\n";
}

EvaluationRecord read_evaluation(const std::string& json) {
  try {
    const Json in = Json::parse(json);
    EvaluationRecord record{.step = in.at("step")};
    read_scores(in, record);
    // A user's metric may have one of these names, and is then a number.
    const auto part = [&in](const char* name) {
      return in.contains(name) && in.at(name).is_structured() ? in.at(name) : Json();
    };
    const Json sets = part("sets");
    for (const auto& set : sets.items()) read_scores(set.value(), record.sets.emplace_back(SetScores{set.key()}));
    if (const Json failures = part("failures"); !failures.is_null()) {
      record.failures.count = in.at("failed");
      for (const Json& failure : failures)
        record.failures.named.emplace_back(failure.at("example"), failure.at("reason"));
    }
    if (const Json trend = part("trend"); !trend.is_null()) record.trend = trend_from(trend);
    return record;
  } catch (const Json::exception& error) {
    throw Error("it is not an evaluation's record: {}", error.what());
  }
}

std::string records_through(const std::string& metrics_jsonl, uint64_t step) {
  std::string kept;
  std::istringstream lines(metrics_jsonl);
  for (std::string line; std::getline(lines, line);) {
    const Json record = Json::parse(line, nullptr, false);
    if (record.is_object() && record.contains("step") && record["step"] <= step) kept += line + "\n";
  }
  return kept;
}

uint64_t last_step_in(const std::string& metrics_jsonl) {
  uint64_t last = 0;
  std::istringstream lines(metrics_jsonl);
  for (std::string line; std::getline(lines, line);) {
    const Json record = Json::parse(line, nullptr, false);
    if (record.contains("step") && record["step"].is_number_unsigned()) last = std::max<uint64_t>(last, record["step"]);
  }
  return last;
}

std::string format_rate(double per_second) {
  if (per_second >= 9.95) return format_count(std::llround(std::min(per_second, 1e18)));
  return per_second > 0 ? fmt::format("{:.2g}", per_second) : "0";
}

std::string describe(const Metrics& metrics) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : metrics)
    parts.push_back(name + (value ? fmt::format(" {:.4f}", *value) : " undefined"));
  return join(parts);
}

std::string describe(const EvaluationRecord& record) {
  std::string text = describe_scores(record.metrics, record.samples);
  for (const SetScores& set : record.sets) {
    // Without data.eval, the first set is the record's own.
    const bool is_own = &set == &record.sets.front() && set.metrics == record.metrics && set.samples == record.samples;
    if (is_own) text.clear();
    text += fmt::format("{}{}: {}", is_own ? "" : "; ", set.name, describe_scores(set.metrics, set.samples));
  }
  if (record.failures.count == 0) return text;
  text += fmt::format("; incomplete, as {} failed", format_count(record.failures.count));
  if (record.failures.named.empty()) return text;
  const auto& [example, reason] = record.failures.named.front();
  return text + fmt::format(", such as {}: {}", quote(example), reason);
}

}  // namespace cistern::ps
