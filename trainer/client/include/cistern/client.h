#pragma once

#include "cistern/dataset.h"
#include "cistern/error.h"

/// Everything here is safe from any thread and throws ClientError. Handles are cheap to copy and may outlive their
/// Client. Values are fp32 in host memory, row after row. What a call is given has been copied when it returns.
namespace cistern {

namespace trainer {
class Connection;
struct Request;
}  // namespace trainer

struct Result {
  std::span<float> rows;        ///< Of a table's pull: `dim` values for each id.
  std::shared_ptr<void> owner;  ///< Keeps `rows` alive.
  bool applied = false;         ///< A push changed the weights. Not if it was skipped or its batch had gone.
  bool skipped = false;         ///< Its gradient was not finite.
  uint64_t staleness = 0;       ///< The steps that the servers had taken since its basis.
  std::vector<uint64_t> basis;  ///< When the values were read, for `Step::basis`.
  uint64_t keys = 0;            ///< The distinct ids of a pull.
  uint64_t unseen_keys = 0;     ///< Those that a snapshot has no row for. They read as zeros.
};

/// A request in flight. Dropping it cancels nothing.
class Future {
 public:
  bool is_ready() const;
  /// The first call that returns also fills the request's targets, on the calling thread.
  Result get(std::optional<Timeout> timeout = {}) const;

 private:
  friend class trainer::Connection;
  std::shared_ptr<trainer::Connection> connection_;
  std::shared_ptr<trainer::Request> request_;
};

/// Rows of `dim` values under any 64-bit ids. Ids may repeat; their gradients are summed.
struct Table {
  Future pull(std::span<const uint64_t> ids, uint64_t snapshot = 0) const;
  Future push(std::span<const uint64_t> ids, std::span<const float> gradients) const;
  /// The number of rows that pushes have created.
  uint64_t size() const;

  std::string name;
  uint32_t dim = 0;
  uint32_t id = 0;
  std::shared_ptr<trainer::Connection> connection;
  uint64_t serial = 0;  ///< Tells it from others that have had its name.
};

struct Tensor {
  /// `values` must live until the future's `get` has returned, if that is called.
  Future pull(std::span<float> values, uint64_t snapshot = 0) const;
  Future push(std::span<const float> gradient) const;

  std::string name;
  std::vector<uint64_t> shape;
  uint32_t id = 0;
  std::shared_ptr<trainer::Connection> connection;
  uint64_t serial = 0;  ///< Tells it from others that have had its name.
};

/// Where a tensor's values are to be written.
struct Target {
  const Tensor* tensor = nullptr;
  std::span<float> values;
};

/// One push to many tables and tensors, which every shard applies whole and once.
struct Step {
  struct Rows {
    const Table* table = nullptr;  ///< It may come several times.
    std::span<const uint64_t> ids;
    std::span<const float> gradients;
    std::optional<double> rate;      ///< Replaces the scheduled learning rate.
    std::optional<double> momentum;  ///< With a rate: replaces `momentum` or `beta1`.
  };
  struct Dense {
    const Tensor* tensor = nullptr;
    std::span<const float> gradient;
    std::optional<double> rate;
    std::optional<double> momentum;
  };

  std::vector<Rows> rows;
  std::vector<Dense> tensors;
  std::vector<Target> into;         ///< Get the weights as they are after this step, even if it was not applied.
  const Batch* batch = nullptr;     ///< Null: it is the next step of this client's own stream.
  std::optional<uint64_t> samples;  ///< Unset: those of the batch, or 0.
  double loss = 0;                  ///< The mean over the samples, for reports.
  std::vector<uint64_t> basis;      ///< Of the weights that the gradients were computed at. Empty: not stale.
  std::optional<double> clip_norm;  ///< Of all gradients together; 0: none. Unset: the job's.
  bool skip_non_finite = false;     ///< Count such a step as skipped; only the tenth in a row throws.
};

class Client {
 public:
  /// Joins the coordinator at HOST:PORT and waits for its servers. An address such as
  /// "etcd:http://10.0.0.5:2379?prefix=NAME" follows whichever coordinator leads in that etcd.
  explicit Client(const std::string& address, const ClientOptions& options = {});
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  /// Closes, and only logs an error.
  ~Client();

  /// Each creates what is new, and finds what was declared in the same way. The first start values win.
  Table table(const TableOptions& options);
  Tensor tensor(const TensorOptions& options) { return declare({&options, 1}).front(); }
  std::vector<Tensor> declare(std::span<const TensorOptions> options);
  Dataset dataset(const DatasetOptions& options);

  /// All that any client has declared.
  std::vector<Table> tables();
  std::vector<Tensor> tensors();
  /// Removes a table or tensor for good, and frees its name. Once this returns, no client can use its handles. A push
  /// that was in flight goes on without it. Only a coordinator without a job drops any.
  void drop(const std::string& name);

  Future pull(std::span<const Target> targets, uint64_t snapshot = 0);
  /// Waits first if 16 pushes, or 1 GiB of them, are in flight.
  Future push(const Step& step);
  /// Returns once every push so far has been applied.
  void flush(std::optional<Timeout> timeout = {});

  /// Freezes a view of all weights, in place of this client's last one, and returns its number.
  uint64_t pin();
  void unpin(uint64_t snapshot);

  struct Status {
    uint64_t step = 0;           ///< The job's, as last heard.
    uint64_t pushes = 0;         ///< The steps of this client's own stream.
    uint32_t max_staleness = 0;  ///< How many of its pushes a trainer may leave unanswered while it computes.
    double gpu_memory_share = 1;
    bool ended = false;  ///< The job is over, or has dismissed or given up this client.
    std::string job;     ///< As YAML; "" if the coordinator has none.
  };
  Status status();

  /// Whom a failure ends: only this client, whose batches go to others, or the job, as failed or for bad input.
  enum class Blame { kClient, kJob, kInput };
  /// Flushes and leaves. With a `failure` it leaves at once, and the coordinator hears why.
  void close(const std::string& failure = "", Blame blame = Blame::kClient);

 private:
  std::shared_ptr<trainer::Connection> connection_;
};

}  // namespace cistern
