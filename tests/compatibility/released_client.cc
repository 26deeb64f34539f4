// A user's program, written against release 0.1. It names all that the public headers declare for users, and must go
// on compiling and passing as it stands.
//
//   released_client HOST:PORT

#include <cistern/client.h>

#include <cmath>
#include <cstdio>
#include <set>

namespace {

using Cause = cistern::ClientError::Cause;
using Floats = std::vector<float>;
using Ids = std::vector<uint64_t>;

constexpr cistern::Timeout kPatience{120};

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void require_error(Cause cause, const char* what, const std::function<void()>& call) {
  try {
    call();
  } catch (const cistern::ClientError& error) {
    return require(error.cause() == cause && error.step() == 0, what);
  }
  require(false, what);
}

cistern::OptimizerOptions plain_sgd() { return {.type = "sgd", .settings = {{"lr", 1.0}}}; }

Floats rows_of(const cistern::Future& pull) {
  const cistern::Result result = pull.get(kPatience);
  return {result.rows.begin(), result.rows.end()};
}

void use_a_table(cistern::Client& client) {
  const cistern::Table table = client.table({.name = "users",
                                             .dim = 2,
                                             .optimizer = plain_sgd(),
                                             .init = {.center = 1, .spread = 0},
                                             .admit_after = 1,
                                             .expire_after = 0});
  const cistern::Future push = table.push(Ids{7, UINT64_MAX, 7}, Floats{1, 2, 3, 4, 5, 6});
  client.flush(kPatience);
  require(push.get().applied && push.is_ready(), "a push is applied");
  require(rows_of(table.pull(Ids{7, UINT64_MAX, 8})) == Floats{-5, -7, -2, -3, 1, 1}, "repeated ids are summed");
  require(table.size() == 2 && table.name == "users" && table.dim == 2, "a pull creates no row");

  const uint64_t snapshot = client.pin();
  table.push(Ids{7}, Floats{1, 1}).get();
  const cistern::Result frozen = table.pull(Ids{7, 8}, snapshot).get();
  require(frozen.owner && frozen.rows[0] == -5 && frozen.rows[2] == 0, "a snapshot keeps old rows");
  require(frozen.keys == 2 && frozen.unseen_keys == 1, "a snapshot counts unseen keys");
  client.unpin(snapshot);

  require_error(Cause::kInvalid, "a wrong size", [&] { table.push(Ids{7}, Floats{1}).get(); });
  require_error(Cause::kNonFinite, "a NaN", [&] { table.push(Ids{7}, Floats{1, NAN}).get(); });
  require_error(Cause::kConflict, "another shape", [&] { client.table({.name = "users", .dim = 3}); });
  require(client.tables().size() == 1, "tables are listed");
  client.drop("users");
  require_error(Cause::kDropped, "a dropped table", [&] { table.pull(Ids{7}).get(); });
}

void use_tensors(cistern::Client& client) {
  const Floats start{1, 2};
  const cistern::Tensor weight = client.tensor({.name = "w", .shape = {2}, .optimizer = plain_sgd(), .start = start});
  const std::vector<cistern::TensorOptions> more{{.name = "b", .shape = {1}, .init = {.center = 3}}};
  const cistern::Tensor bias = client.declare(more).at(0);
  require(client.tensors().size() == 2 && weight.name == "w" && weight.shape == Ids{2}, "tensors are listed");

  Floats weights(2);
  Floats biases(1);
  weight.push(Floats{1, 1}).get();
  weight.pull(weights).get();
  const std::vector<cistern::Target> targets{{.tensor = &bias, .values = biases}};
  const cistern::Result read = client.pull(targets).get();
  require(weights == Floats{0, 1} && biases == Floats{3}, "tensors start as told");

  const cistern::Table table = client.table({.name = "items", .dim = 1, .optimizer = plain_sgd(), .init = {}});
  const Ids ids{5};
  const Floats gradient{2, 4};
  const Floats row_gradient{8};
  const cistern::Step step{
      .rows = {{.table = &table, .ids = ids, .gradients = row_gradient, .rate = 0.25, .momentum = std::nullopt}},
      .tensors = {{.tensor = &weight, .gradient = gradient, .rate = 0.5, .momentum = std::nullopt}},
      .into = {{&weight, weights}},
      .batch = nullptr,
      .samples = 1,
      .loss = 0.5,
      .basis = read.basis,
      .clip_norm = 0,
      .skip_non_finite = true};
  const cistern::Result pushed = client.push(step).get();
  require(pushed.applied && !pushed.skipped && pushed.staleness == 0, "a fresh step is applied");
  require(weights == Floats{-1, -1} && rows_of(table.pull(ids)) == Floats{-2}, "a step has its own rates");
}

void use_a_dataset(cistern::Client& client) {
  const cistern::Dataset dataset =
      client.dataset({.size = 10, .batch_size = 4, .epochs = 1, .max_steps = 0, .seed = 3, .shuffle = true});
  require(dataset.options().batch_size == 4U, "a dataset has its settings");
  std::multiset<uint64_t> examples;
  while (const std::optional<cistern::Batch> batch = dataset.next(kPatience, [] {})) {
    require(dataset.holds(*batch) && batch->epoch == 0 && batch->step == batch->split + batch->index, "a batch's name");
    examples.insert(batch->indices.begin(), batch->indices.end());
    client.push({.batch = &*batch}).get();
  }
  require(dataset.is_finished() && examples == std::multiset<uint64_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, "each once");
  dataset.release();
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 2, "usage: released_client HOST:PORT");
  cistern::Client client(argv[1], {.connect_timeout = kPatience,
                                   .timeout = kPatience,
                                   .is_trainer = false,
                                   .device = "cpu",
                                   .while_waiting = [] {},
                                   .keys = "",
                                   .insecure = false});
  use_a_table(client);
  use_tensors(client);
  const cistern::Client::Status status = client.status();
  require(status.pushes >= 4 && status.step <= status.pushes && !status.ended && status.job.empty(), "the status");
  require(status.gpu_memory_share == 1 && status.max_staleness <= 8, "a service's settings");
  use_a_dataset(client);
  client.close("", cistern::Client::Blame::kClient);
  require_error(Cause::kEnded, "a closed client", [&] { client.table({.name = "late", .dim = 1}); });
  require(std::set{Cause::kTimedOut, Cause::kUnreachable, Cause::kExpired, Cause::kWentBack}.size() == 4, "causes");
  std::puts("passed");
} catch (const std::exception& error) {
  std::fprintf(stderr, "failed: %s\n", error.what());
  return 1;
}
