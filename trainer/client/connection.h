#pragma once

#include <unistd.h>

#include <atomic>

#include "common/job/job.h"
#include "ps/client/member_monitor.h"
#include "trainer/client/batch_source.h"
#include "trainer/client/gradient_guard.h"
#include "trainer/client/start_values.h"

namespace cistern::trainer {

/// A forked child has none of its parent's threads, and may have their locks locked, so it destroys nothing.
template <typename T, typename... Args>
std::shared_ptr<T> make_fork_safe(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [owner = ::getpid()](T* made) {
            if (::getpid() == owner) delete made;
          }};
}

/// What the handles of one Client share. connection.cc has its life and its declarations, and requests.cc its pulls
/// and pushes.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(const std::string& address, ClientOptions options);

  /// Returns what `call` does. Every use of a connection goes through here, which turns errors into ClientError.
  template <typename Call>
  auto run(Call call) {
    require_own_process();
    try {
      return call();
    } catch (const Error& error) {
      throw translate(error);
    }
  }
  Patience patience(std::optional<Timeout> timeout = {}) const {
    return {timeout.value_or(options_.timeout), options_.while_waiting};
  }

  Session& session() { return session_; }
  const Job& job() const { return job_; }
  const std::string& job_text() const { return job_text_; }

  /// `starts` has the start values of each tensor, and is empty for tables.
  std::vector<TableRef> declare(const std::vector<TableSpec>& specs, std::span<const std::span<const float>> starts);
  ps::DatasetSpec declare(const DatasetOptions& options);
  std::optional<Batch> next_batch(std::optional<Timeout> timeout, const std::function<void()>& on_pause);
  void drop(const std::string& name);
  uint64_t count_rows(const Table& table);

  Future pull(const Table& table, std::span<const Key> ids, uint64_t snapshot);
  Future pull(std::span<const Target> targets, uint64_t snapshot);
  Future push(const Step& step);
  /// Whether the servers have answered, after waiting at most `longest` for that.
  bool settle(Request& request, Duration longest);
  Result finish(Request& request, const Patience& patience);
  void flush(const Patience& patience);
  uint64_t pushes();

  uint64_t pin();
  void unpin(uint64_t snapshot);
  void close(const std::string& failure, ps::Blame blame);

 private:
  void require_own_process() const;
  ClientError translate(const Error& error);
  template <typename Handle>
  void require_own(const Handle* handle) const;

  /// The newest view, of an incarnation after `over`, once this client has caught up with that incarnation.
  ViewPtr current_view(const Patience& patience, uint64_t over = 0);
  std::unique_lock<std::timed_mutex> hold_declarations(const Patience& patience);
  /// Needs that hold. Returns false if the job has gone back again.
  bool catch_up(const ViewPtr& view, const Patience& patience);
  /// Needs `mutex_`.
  ClientError went_back() const;

  Future start_pull(Reading reading, uint64_t snapshot);
  Future future_of(std::shared_ptr<Request> request);
  /// Returns false for a step that is to be skipped.
  bool admit(const Step& step, const Gradients& gradients);
  ps::TrainingTotals time_step();
  void account(Request& request);
  void resume(Request& request, const Patience& patience);
  /// Forgets the oldest pushes in flight for as long as they have been answered. Waits at most `longest` for one.
  void reap(Duration longest);

  const pid_t process_ = ::getpid();
  const ClientOptions options_;
  ps::MemberMonitor monitor_{ps::Role::kTrainer, options_.is_trainer ? ps::take_handed_address() : ""};
  Session session_;
  std::string job_text_;
  Job job_;
  BatchSource batches_{session_};
  GradientGuard guard_{0};
  BufferPool delivered_{8, BufferPool::Memory::kPrivate};  ///< For rows that the program gets.
  std::atomic<bool> closed_ = false;

  std::timed_mutex declaring_;
  StartValues start_values_{session_};

  std::mutex mutex_;  ///< For the rest. Never held while waiting.
  ViewPtr caught_up_;
  uint64_t pushes_ = 0;
  uint64_t pushes_kept_ = 0;  ///< When the job last went back.
  bool owes_notice_ = false;
  uint64_t lost_ = 0;  ///< The last incarnation in which a push of the stream expired.
  std::deque<std::shared_ptr<Request>> in_flight_;
  size_t bytes_in_flight_ = 0;
  uint64_t snapshot_wishes_ = 0;
  uint64_t snapshot_ = 0;
  Time last_push_ = Clock::now();
  Duration waited_for_servers_{};  ///< Both since the last push.
  Duration waited_for_batches_{};
};

}  // namespace cistern::trainer
