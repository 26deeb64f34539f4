#include "cistern/client.h"

#include <algorithm>
#include <map>

#include "common/base/log.h"
#include "trainer/client/connection.h"
#include "trainer/client/specs.h"

namespace cistern {
namespace {

using trainer::Connection;

/// Returns what `call(connection)` does.
template <typename Call>
auto on(const std::shared_ptr<Connection>& connection, Call call) {
  if (!connection) throw ClientError(ClientError::Cause::kInvalid, "this handle did not come from a client");
  return connection->run([&] { return call(*connection); });
}

trainer::ViewPtr view_of(Connection& connection) { return connection.session().await_view(connection.patience()); }

/// `specs` are those of `options`.
void adopt_existing(const ps::View& view, std::span<const TensorOptions> options, std::vector<TableSpec>& specs) {
  std::map<std::string_view, const TableSpec*> tensors;
  for (const TableSpec& spec : view.tables) {
    if (!spec.is_dropped() && spec.is_dense()) tensors[spec.name] = &spec;
  }
  for (size_t i = 0; i < options.size(); ++i) {
    const auto found = tensors.find(options[i].name);
    if (options[i].adopt && found != tensors.end() && trainer::shape_of(*found->second) == options[i].shape)
      specs[i] = *found->second;
  }
}

}  // namespace

bool Future::is_ready() const {
  return on(connection_, [this](Connection& connection) { return connection.settle(*request_, {}); });
}

Result Future::get(std::optional<Timeout> timeout) const {
  return on(connection_,
            [&](Connection& connection) { return connection.finish(*request_, connection.patience(timeout)); });
}

Future Table::pull(std::span<const uint64_t> ids, uint64_t snapshot) const {
  return on(connection, [&](Connection& own) { return own.pull(*this, ids, snapshot); });
}

Future Table::push(std::span<const uint64_t> ids, std::span<const float> gradients) const {
  return on(connection, [&](Connection& own) { return own.push({.rows = {{this, ids, gradients}}}); });
}

uint64_t Table::size() const {
  return on(connection, [this](Connection& own) { return own.count_rows(*this); });
}

Future Tensor::pull(std::span<float> values, uint64_t snapshot) const {
  const Target target{this, values};
  return on(connection, [&](Connection& own) { return own.pull({&target, 1}, snapshot); });
}

Future Tensor::push(std::span<const float> gradient) const {
  return on(connection, [&](Connection& own) { return own.push({.tensors = {{this, gradient}}}); });
}

std::optional<Batch> Dataset::next(std::optional<Timeout> timeout, const std::function<void()>& on_pause) const {
  return on(connection_, [&](Connection& connection) { return connection.next_batch(timeout, on_pause); });
}

bool Dataset::is_finished() const {
  return on(connection_, [](Connection& connection) { return connection.session().is_finished(); });
}

bool Dataset::holds(const Batch& batch) const {
  return on(connection_, [&](Connection& connection) { return connection.session().holds({.number = batch.lease}); });
}

void Dataset::release() const {
  on(connection_, [](Connection& connection) {
    connection.flush(connection.patience());
    connection.session().release_all();
  });
}

Client::Client(const std::string& address, const ClientOptions& options) try
    : connection_(trainer::make_fork_safe<Connection>(address, options)) {
} catch (const Error& error) {
  throw ClientError(ClientError::Cause::kInvalid, error.what());
}

Client::~Client() {
  try {
    close();
  } catch (const std::exception& error) {
    log::warning("the last pushes of a client may be lost: {}", error.what());
  }
}

Table Client::table(const TableOptions& options) {
  return on(connection_, [&](Connection& connection) {
    const trainer::TableRef table = connection.declare({trainer::spec_of(options)}, {}).front();
    return Table{options.name, options.dim, table.id, connection_, table.serial};
  });
}

std::vector<Tensor> Client::declare(std::span<const TensorOptions> options) {
  return on(connection_, [&](Connection& connection) {
    std::vector<TableSpec> specs;
    std::vector<std::span<const float>> starts;
    for (const TensorOptions& each : options) {
      specs.push_back(trainer::spec_of(each));
      starts.push_back(each.start);
    }
    if (std::ranges::any_of(options, &TensorOptions::adopt)) adopt_existing(*view_of(connection), options, specs);
    std::vector<Tensor> tensors;
    for (size_t i = 0; const trainer::TableRef tensor : connection.declare(specs, starts)) {
      tensors.push_back({options[i].name, options[i].shape, tensor.id, connection_, tensor.serial});
      ++i;
    }
    return tensors;
  });
}

Dataset Client::dataset(const DatasetOptions& options) {
  const ps::DatasetSpec spec = on(connection_, [&](Connection& connection) { return connection.declare(options); });
  Dataset dataset;
  dataset.connection_ = connection_;
  dataset.options_ = {spec.size, spec.batch_size, spec.epochs, spec.max_steps, spec.seed, spec.shuffle};
  return dataset;
}

std::vector<Table> Client::tables() {
  const auto view = on(connection_, view_of);
  std::vector<Table> tables;
  for (TableId id = 0; id < view->tables.size(); ++id) {
    const TableSpec& spec = view->tables[id];
    if (!spec.is_dropped() && !spec.is_dense()) tables.push_back({spec.name, spec.dim, id, connection_, spec.serial});
  }
  return tables;
}

std::vector<Tensor> Client::tensors() {
  const auto view = on(connection_, view_of);
  std::vector<Tensor> tensors;
  for (TableId id = 0; id < view->tables.size(); ++id) {
    const TableSpec& spec = view->tables[id];
    if (!spec.is_dropped() && spec.is_dense())
      tensors.push_back({spec.name, trainer::shape_of(spec), id, connection_, spec.serial});
  }
  return tensors;
}

void Client::drop(const std::string& name) {
  on(connection_, [&](Connection& connection) { connection.drop(name); });
}

Future Client::pull(std::span<const Target> targets, uint64_t snapshot) {
  return on(connection_, [&](Connection& connection) { return connection.pull(targets, snapshot); });
}

Future Client::push(const Step& step) {
  return on(connection_, [&](Connection& connection) { return connection.push(step); });
}

void Client::flush(std::optional<Timeout> timeout) {
  on(connection_, [&](Connection& connection) { connection.flush(connection.patience(timeout)); });
}

uint64_t Client::pin() {
  return on(connection_, [](Connection& connection) { return connection.pin(); });
}

void Client::unpin(uint64_t snapshot) {
  on(connection_, [&](Connection& connection) { connection.unpin(snapshot); });
}

Client::Status Client::status() {
  return on(connection_, [](Connection& connection) {
    const trainer::Session::Pace pace = connection.session().pace();
    const std::string& job = connection.job_text();
    return Status{.step = pace.step,
                  .pushes = connection.pushes(),
                  .max_staleness = pace.max_staleness,
                  .gpu_memory_share = job.empty() ? 1 : connection.job().train.gpu_memory_share,
                  .ended = connection.session().farewell().has_value(),
                  .job = job};
  });
}

void Client::close(const std::string& failure, Blame blame) {
  const ps::Blame ends_job = blame == Blame::kInput ? ps::Blame::kInput : ps::Blame::kJob;
  connection_->close(failure, blame == Blame::kClient ? ps::Blame::kMember : ends_job);
}

}  // namespace cistern
