#include "deploy/cli/bench_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/base/error.h"
#include "common/base/process.h"

namespace cistern::cli {
namespace {

using Json = nlohmann::ordered_json;

// A job's name may hold anything, and this has to be part of a file's name and of one line.
std::string plain(const std::string& name) {
  constexpr size_t kMaxBytes = 128;
  std::string kept = name.substr(0, kMaxBytes);
  for (char& each : kept) {
    const auto byte = static_cast<unsigned char>(each);
    if (byte < 0x80 && std::isalnum(byte) == 0 && each != '-' && each != '.') each = '_';
  }
  return kept;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string as_lines(const Json& figures, const std::string& prefix = "") {
  std::string lines;
  for (const auto& figure : figures.items()) {
    const std::string name = prefix + figure.key();
    const Json& value = figure.value();
    if (value.is_object()) {
      lines += as_lines(value, name + ".");
    } else if (value.is_number_float()) {
      lines += fmt::format("{}: {:.7g}\n", name, value.get<double>());
    } else {
      lines += fmt::format("{}: {}\n", name, value.is_string() ? value.get<std::string>() : dump(value));
    }
  }
  return lines;
}

}  // namespace

std::string BenchLog::open(BenchTitle title, std::string_view header) {
  const std::lock_guard lock(mutex_);
  if (ended_) return path_;
  title_ = std::move(title);
  create();
  append(header);
  return path_;
}

bool BenchLog::is_open() {
  const std::lock_guard lock(mutex_);
  return static_cast<bool>(file_);
}

void BenchLog::guess_again(std::string model, size_t gpus) {
  const std::lock_guard lock(mutex_);
  title_.model = std::move(model);
  title_.gpus = gpus;
}

void BenchLog::create() {
  const std::string named = environment_variable("TRAIN_LOG_DIR");
  const std::filesystem::path folder = named.empty() ? std::filesystem::current_path().string() : named;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const std::string name = fmt::format("{}_{}_bs{}_{}_{}", plain(title_.model), title_.mode, title_.batch_size,
                                       title_.precision, title_.gpus);
  path_ = std::filesystem::absolute(folder) / name;
  file_ = Descriptor::open(path_, O_WRONLY | O_APPEND | O_CREAT | O_TRUNC);
  if (file_) return;
  throw BadInput("cannot write the log {}: {}; set TRAIN_LOG_DIR to a folder that can be written", path_,
                 last_system_error());
}

void BenchLog::append(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (!ended_ && !write_all(file_.number(), text)) throw Error("cannot write {}: {}", path_, last_system_error());
}

std::string BenchLog::result(const Json& figures) {
  const std::lock_guard lock(mutex_);
  Json json{{"name", title_.model},
            {"mode", title_.mode},
            {"batch_size", title_.batch_size},
            {"precision", title_.precision},
            {"gpus", title_.gpus}};
  json.update(figures);
  return dump(json) + "\n";
}

void BenchLog::succeed(const Json& figures) { end(figures, "SUCCESS"); }

void BenchLog::fail(const std::string& reason) try {
  end({{"status", "failed"}, {"reason", reason}}, "FAIL");
} catch (const std::exception&) {
  // The caller reports the first failure, which matters more.
}

void BenchLog::end(const Json& figures, const char* verdict) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  if (!file_) create();
  const std::string last_line = fmt::format("{}, {}\n", plain(title_.model), verdict);
  append(as_lines(figures) + result(figures) + last_line);
  ended_ = true;
  write_all(STDERR_FILENO, fmt::format("the log is {}\n{}", path_, last_line));
}

}  // namespace cistern::cli
