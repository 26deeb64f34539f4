// The module cistern._native. python/cistern checks the arguments and gives them their Python form.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <array>

#include "cistern/client.h"

namespace cistern {
namespace {

namespace nb = nanobind;

template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Ids = Array<const uint64_t>;
using Floats = Array<const float>;
using Seconds = std::optional<double>;
using Rate = std::optional<double>;
using OptimizerPair = std::pair<std::string, std::map<std::string, double>>;
using InitPair = std::pair<float, float>;
using TensorTuple =
    std::tuple<std::string, std::vector<uint64_t>, OptimizerPair, std::optional<Floats>, InitPair, bool>;
using Targets = std::vector<std::pair<const Tensor*, Array<float>>>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <typename T>
std::span<T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

std::optional<Timeout> timeout_of(Seconds seconds) { return seconds ? std::optional(Timeout(*seconds)) : std::nullopt; }

std::vector<Target> targets_of(const Targets& pairs) {
  std::vector<Target> targets;
  targets.reserve(pairs.size());
  for (const auto& [tensor, array] : pairs) targets.push_back({tensor, span_of(array)});
  return targets;
}

// Python runs signal handlers only on the main thread.
void answer_signals() {
  if (::gettid() != ::getpid()) return;
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void raise_in_python(const std::exception_ptr& thrown, void*) {
  static constexpr std::array kNames{"InvalidArgument", "Conflict", "NonFinite", "TimedOut", "Unreachable",
                                     "Ended",           "Expired",  "WentBack",  "Dropped"};
  try {
    std::rethrow_exception(thrown);
  } catch (const ClientError& error) {
    const nb::object type = nb::module_::import_("cistern.errors").attr(kNames.at(static_cast<size_t>(error.cause())));
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
    const bool has_step = error.cause() == ClientError::Cause::kWentBack;
    PyErr_SetObject(type.ptr(), (has_step ? type(message, error.step()) : type(message)).ptr());
  }
}

void bind_requests(nb::module_& module) {
  nb::class_<Result>(module, "Result")
      .def_ro("applied", &Result::applied)
      .def_ro("skipped", &Result::skipped)
      .def_ro("staleness", &Result::staleness)
      .def_ro("basis", &Result::basis)
      .def_ro("keys", &Result::keys)
      .def_ro("unseen_keys", &Result::unseen_keys)
      .def("rows", [](Result& result) {
        return nb::ndarray<nb::numpy, float, nb::ndim<1>>(result.rows.data(), {result.rows.size()}, nb::find(result));
      });
  nb::class_<Future>(module, "Future")
      .def("is_ready", &Future::is_ready, Unlocked())
      .def(
          "get", [](const Future& future, Seconds timeout) { return future.get(timeout_of(timeout)); },
          nb::arg().none(), Unlocked());
}

void bind_state(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def_ro("name", &Table::name)
      .def_ro("dim", &Table::dim)
      .def(
          "pull",
          [](const Table& table, const Ids& ids, uint64_t snapshot) { return table.pull(span_of(ids), snapshot); },
          Unlocked())
      .def(
          "push",
          [](const Table& table, const Ids& ids, const Floats& values) {
            return table.push(span_of(ids), span_of(values));
          },
          Unlocked())
      .def("size", &Table::size, Unlocked());
  nb::class_<Tensor>(module, "Tensor")
      .def_ro("name", &Tensor::name)
      .def_ro("shape", &Tensor::shape)
      .def(
          "pull",
          [](const Tensor& tensor, const Array<float>& values, uint64_t snapshot) {
            return tensor.pull(span_of(values), snapshot);
          },
          Unlocked())
      .def(
          "push", [](const Tensor& tensor, const Floats& gradient) { return tensor.push(span_of(gradient)); },
          Unlocked());
}

void bind_dataset(nb::module_& module) {
  nb::class_<Batch>(module, "Batch")
      .def_ro("epoch", &Batch::epoch)
      .def_ro("step", &Batch::step)
      .def_ro("indices", &Batch::indices);
  const auto next = [](const Dataset& dataset, Seconds timeout, const std::function<void()>& on_pause) {
    return dataset.next(timeout_of(timeout), on_pause);
  };
  nb::class_<Dataset>(module, "Dataset")
      .def("next", next, nb::arg().none(), nb::arg().none(), Unlocked())
      .def("is_finished", &Dataset::is_finished, Unlocked())
      .def("holds", &Dataset::holds, Unlocked())
      .def("release", &Dataset::release, Unlocked())
      .def("settings", [](const Dataset& dataset) {
        const DatasetOptions& all = dataset.options();
        return std::tuple(all.size, all.batch_size, all.epochs, all.max_steps, all.seed, all.shuffle);
      });
}

void connect(Client* client, const std::string& address, double connect_timeout, double timeout, bool is_trainer,
             const std::string& device, const std::string& keys, bool insecure) {
  new (client)
      Client(address, {Timeout(connect_timeout), Timeout(timeout), is_trainer, device, answer_signals, keys, insecure});
}

Table declare_table(Client& client, const std::string& name, uint32_t dim, const OptimizerPair& optimizer,
                    InitPair init, uint32_t admit_after, uint64_t expire_after) {
  return client.table(
      {name, dim, {optimizer.first, optimizer.second}, {init.first, init.second}, admit_after, expire_after});
}

std::vector<Tensor> declare_tensors(Client& client, const std::vector<TensorTuple>& tuples) {
  std::vector<TensorOptions> options;
  options.reserve(tuples.size());
  for (const auto& [name, shape, optimizer, start, init, adopt] : tuples) {
    options.push_back({name, shape, {optimizer.first, optimizer.second}, {}, {init.first, init.second}, adopt});
    if (start) options.back().start = span_of(*start);
  }
  return client.declare(options);
}

Dataset declare_dataset(Client& client, uint64_t size, std::optional<uint32_t> batch_size,
                        std::optional<uint64_t> epochs, std::optional<uint64_t> max_steps, std::optional<uint64_t> seed,
                        std::optional<bool> shuffle) {
  return client.dataset({size, batch_size, epochs, max_steps, seed, shuffle});
}

Future push(Client& client, const std::vector<std::tuple<const Table*, Ids, Floats, Rate, Rate>>& rows,
            const std::vector<std::tuple<const Tensor*, Floats, Rate, Rate>>& tensors, const Targets& targets,
            const Batch* batch, std::optional<uint64_t> samples, double loss, const std::vector<uint64_t>& basis,
            std::optional<double> clip_norm, bool skip_non_finite) {
  Step step{{}, {}, targets_of(targets), batch, samples, loss, basis, clip_norm, skip_non_finite};
  for (const auto& [table, ids, gradients, rate, momentum] : rows) {
    step.rows.push_back({table, span_of(ids), span_of(gradients), rate, momentum});
  }
  for (const auto& [tensor, gradient, rate, momentum] : tensors) {
    step.tensors.push_back({tensor, span_of(gradient), rate, momentum});
  }
  return client.push(step);
}

auto status_of(Client& client) {
  const Client::Status status = client.status();
  return std::tuple(status.step, status.pushes, status.max_staleness, status.gpu_memory_share, status.ended,
                    status.job);
}

void bind_client(nb::module_& module) {
  const auto given = nb::arg();
  const auto or_none = nb::arg().none();
  nb::class_<Client>(module, "Client")
      .def("__init__", connect, Unlocked())
      .def("table", declare_table, Unlocked())
      .def("declare", declare_tensors, Unlocked())
      .def("dataset", declare_dataset, given, or_none, or_none, or_none, or_none, or_none, Unlocked())
      .def("tables", &Client::tables, Unlocked())
      .def("tensors", &Client::tensors, Unlocked())
      .def("drop", &Client::drop, Unlocked())
      .def(
          "pull",
          [](Client& client, const Targets& targets, uint64_t snapshot) {
            return client.pull(targets_of(targets), snapshot);
          },
          Unlocked())
      .def("push", push, given, given, given, or_none, or_none, given, given, or_none, given, Unlocked())
      .def(
          "flush", [](Client& client, Seconds timeout) { client.flush(timeout_of(timeout)); }, or_none, Unlocked())
      .def("pin", &Client::pin, Unlocked())
      .def("unpin", &Client::unpin, Unlocked())
      .def("status", status_of, Unlocked())
      .def(
          "close",
          [](Client& client, const std::string& failure, int blame) {
            client.close(failure, static_cast<Client::Blame>(blame));
          },
          Unlocked());
}

}  // namespace
}  // namespace cistern

NB_MODULE(_native, module) {
  // A forked child and a daemon thread keep their objects to the end.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(cistern::raise_in_python);
  module.attr("version") = CISTERN_VERSION;
  cistern::bind_requests(module);
  cistern::bind_state(module);
  cistern::bind_dataset(module);
  cistern::bind_client(module);
}
