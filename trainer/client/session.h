#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "ps/client/client.h"
#include "ps/client/link.h"

namespace cistern::trainer {

struct SessionOptions {
  std::string coordinator;
  ps::Role role = ps::Role::kClient;  ///< A trainer takes leases; a client brings its own data.
  std::string device;                 ///< For people.
  ps::Client::Tap tap;
};

/// A trainer's or a client's place in a job. Safe from any thread. Whatever waits also ends when the job does, when
/// the coordinator falls silent, and on `quit`.
class Session : private ps::Member {
 public:
  explicit Session(const SessionOptions& options);

  /// Runs `work` and then leaves the job, as Link::attend describes. What `work` throws after `quit` is dropped.
  void attend(const std::function<void()>& work);

  /// Gives up all leases and open requests. What was not acknowledged is trained by others.
  void quit();
  /// The same for a failure of this process, which the caller goes on to throw.
  void interrupt();

  ps::Client& client() { return client_; }

  /// Waits for the shard map. Throws Error if the session ends first; so does `declare`.
  std::shared_ptr<const ps::View> await_view();
  /// Creates a table, or finds the one that was declared in the same way. Throws BadInput if it is refused.
  TableId declare(const TableSpec& table);
  /// What a client names its pushes by, in place of a split. Known once there is a view.
  ps::SplitId stream();

  /// Waits for another lease. Returns nothing once the session has ended.
  std::optional<ps::Lease> next_lease();
  /// Once false for a lease, it stays so.
  bool holds(const ps::Lease& lease);
  void release(const ps::Lease& lease);

  /// Calls `rest` whenever an evaluation needs this trainer's device, by when it holds no lease, until the session
  /// ends.
  void keep_pauses(const std::function<void()>& rest);

  struct Pace {
    uint32_t max_staleness = 0;
    uint64_t max_lag = 0;
    uint64_t step = 0;  ///< The job's, as last heard.
  };
  Pace pace();

  /// Adds to what the coordinator reports.
  void count(const ps::TrainingTotals& totals);

 private:
  void describe(ps::Heartbeat& heartbeat) override;
  void obey(const ps::Directive& directive) override;
  bool is_ordered(uint64_t lease) const;
  void wait_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& condition);

  std::mutex mutex_;
  std::condition_variable changed_;
  ps::Directive directive_;
  ps::TrainerReport report_;
  ps::SplitId stream_ = 0;
  std::deque<ps::Lease> untaken_;
  std::optional<TableSpec> declaration_;
  std::mutex declaring_;
  bool ended_ = false;
  bool quit_ = false;
  ps::Client client_;
  ps::Link link_;
};

}  // namespace cistern::trainer
