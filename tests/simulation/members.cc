#include <bit>
#include <numeric>

#include "common/base/log.h"
#include "ps/client/dispatcher.h"
#include "ps/client/membership.h"
#include "ps/server/server.h"
#include "tests/simulation/stage.h"

namespace cistern::sim {
namespace {

/// A process with the real link to the coordinator, and a machine for all its other messages.
class Linked : public MemberProcess, protected ps::Member {
 public:
  Linked(Stage& stage, const ps::Identity& identity, uint32_t own_host)
      : MemberProcess(stage.network, fmt::format("{} {}", name_of(identity.role), identity.pid), own_host,
                      identity.address),
        stage_(stage),
        membership_(*this, kCoordinatorAddress, identity, *this, network_.now()) {}

  void drain() override { leave(); }

  void receive(const net::Peer& peer, const net::Message& message, Time now) override {
    (peer == kCoordinatorAddress ? membership_ : machine()).receive(peer, message, now);
  }

  Time advance(Time now) override {
    const Time due = machine().advance(now);
    return std::min(due, membership_.advance(now));
  }

 protected:
  virtual net::Machine& machine() = 0;
  virtual void follow(const ps::Directive& directive) = 0;

  void leave() {
    membership_.leave(ps::Blame::kNone, "");
    stage_.exit(*this);
  }

  Stage& stage_;
  ps::Membership membership_;

 private:
  void obey(const ps::Directive& directive) override {
    directive.ending == ps::Ending::kNone ? follow(directive) : leave();
  }
};

/// The real server, wired as ps::ServerService does it.
class ServerProcess : public Linked {
 public:
  ServerProcess(Stage& stage, const ps::Identity& identity, uint32_t own_host)
      : Linked(stage, identity, own_host),
        contents_(stage.audit.contents_of(identity.token)),
        server_(*this, {.wake = Drive{&stage, this, &contents_}, .publish = [this](const auto& report, bool urgent) {
                          report_ = report;
                          if (urgent) membership_.report_now();
                        }}) {}

  void drain() override {
    if (!report_.ready) return leave();
    draining_ = true;
    membership_.report_now();
  }

 private:
  net::Machine& machine() override { return server_; }

  void describe(ps::Heartbeat& heartbeat) override {
    heartbeat.server = report_;
    heartbeat.draining = draining_;
  }

  void follow(const ps::Directive& directive) override {
    contents_.incarnation = directive.view->incarnation;
    server_.obey(directive, network_.now());
    if (directive.server.duties.frozen) stage_.cue(Cue::kHandover, *this);
  }

  Contents& contents_;
  ps::ServerReport report_;
  bool draining_ = false;
  ps::Server server_;
};

/// A member with the real dispatcher, used as through a ps::Client.
class Worker : public Linked {
 public:
  using Linked::Linked;

 protected:
  using Then = std::function<void(const ps::Answer&)>;

  net::Machine& machine() override { return dispatcher_; }

  void follow(const ps::Directive& directive) override {
    dispatcher_.follow(directive, network_.now());
    if (!directive.view->servers.empty()) view_ = directive.view;
    directive_ = directive;
  }

  /// The answer is handed on in a task of its own, as it is to another thread.
  ps::Dispatcher::Done deliver_to(Then then) {
    return [this, then = std::move(then)](const ps::Delivery& delivery) {
      after(10us, [then, answer = read_answer(delivery, pool_)] { then(answer); });
    };
  }

  /// Of `kWeights`, in the order of their keys.
  void pull_weights(const std::shared_ptr<const ps::View>& view, ps::Moment moment, Then then) {
    std::array<Key, kWeightKeys> keys{};
    std::iota(keys.begin(), keys.end(), 0);
    const Segment segment{kWeights, kWeightKeys};
    const auto route = std::make_shared<const ps::Route>(view, std::span(&segment, 1), keys, pool_);
    dispatcher_.pull({route, moment}, deliver_to(std::move(then)), network_.now());
  }

  BufferPool pool_;
  ps::Dispatcher dispatcher_{*this, pool_};
  std::shared_ptr<const ps::View> view_;  ///< The last that had servers.
  ps::Directive directive_;
};

/// Keeps leases as trainer::Session does, and works through them as trainer/pipeline does. In `sync`, its gradients
/// depend on the weights that it pulled.
class TrainerProcess : public Worker {
 public:
  TrainerProcess(Stage& stage, const ps::Identity& identity, uint32_t own_host)
      : Worker(stage, identity, own_host), lanes_(stage.is_sync() ? 2 * stage.charter.train.sync_width : 1) {}

 private:
  struct Lane {
    std::shared_ptr<const ps::Lease> lease;
    uint64_t next = 0;
    bool computing = false;  ///< From a batch's pull to its push.
    uint32_t in_flight = 0;  ///< From its pull to its acknowledgement.
  };
  struct Step {
    Lane* lane = nullptr;
    std::shared_ptr<const ps::Lease> lease;
    uint64_t index = 0;
    std::shared_ptr<const ps::View> view;
  };

  void describe(ps::Heartbeat& heartbeat) override { heartbeat.trainer = report_; }

  void follow(const ps::Directive& directive) override {
    Worker::follow(directive);
    for (const ps::Lease& lease : directive.trainer.leases) {
      if (lease.number <= report_.lease_seen) continue;
      log::info("lease {}: batches {} to {} of split {}", lease.number, lease.first, lease.end, lease.split);
      untaken_.push_back(lease);
      report_.lease_seen = lease.number;
      report_.wants_lease = false;
    }
    std::erase_if(report_.released, [this](uint64_t lease) { return !is_ordered(lease); });
    if (directive.trainer.pause > report_.pause_kept) {
      report_.pause_kept = directive.trainer.pause;
      membership_.report_now();
      stage_.cue(Cue::kPause, *this);
    }
    for (Lane& lane : lanes_) go_on(lane);
  }

  bool is_ordered(uint64_t lease) const {
    return std::ranges::count(directive_.trainer.leases, lease, &ps::Lease::number) > 0;
  }
  bool holds(const ps::Lease& lease) const {
    return is_ordered(lease.number) && std::ranges::count(report_.released, lease.number) == 0;
  }
  void release(const ps::Lease& lease) {
    if (!holds(lease)) return;
    report_.released.push_back(lease.number);
    membership_.report_now();
  }

  void go_on(Lane& lane) {
    if (!view_ || lane.computing || (stage_.is_sync() && lane.in_flight > 0)) return;
    report_.ready = true;
    while (!lane.lease || lane.next == lane.lease->end || !holds(*lane.lease)) {
      if (untaken_.empty()) {
        if (!std::exchange(report_.wants_lease, true)) membership_.report_now();
        return;
      }
      lane.lease = std::make_shared<const ps::Lease>(std::move(untaken_.front()));
      lane.next = lane.lease->first;
      untaken_.pop_front();
    }
    if (lane.in_flight > directive_.trainer.max_staleness) return;
    lane.computing = true;
    ++lane.in_flight;
    const Step step{&lane, lane.lease, lane.next++, view_};
    ps::Moment moment;
    if (const auto slot = step.lease->round_of(step.index))
      moment = {ps::Moment::Kind::kRound, slot->number, step.lease->number};
    pull_weights(view_, moment, [this, step](const ps::Answer& weights) {
      const Duration time = stage_.compute_time / 2 + Duration(network_.random().below(stage_.compute_time.count()));
      after(weights.expired ? 0s : time, [this, step, weights] { end_computing(step, weights); });
    });
  }

  void end_computing(const Step& step, const ps::Answer& weights) {
    step.lane->computing = false;
    if (!weights.expired && holds(*step.lease)) {
      dispatcher_.push(step.view, make_push(step, weights.values.as<const float>()),
                       deliver_to([this, step](const ps::Answer& answer) { settle(step, answer); }), network_.now());
    } else {
      if (!stage_.is_sync()) release(*step.lease);
      --step.lane->in_flight;
    }
    go_on(*step.lane);
  }

  ps::Push make_push(const Step& step, std::span<const float> weights) {
    const BatchId batch = batch_id(step.lease->split, step.index);
    const auto shards = static_cast<uint32_t>(step.view->owners.size());
    const uint64_t salt = table_salt(step.view->tables[kMarks].name);
    std::vector<Key> keys;
    std::vector<bool> marked(shards);
    for (Key key = batch << kMarkShift; keys.size() < shards; ++key) {
      const ShardId shard = shard_of(key_hash(salt, key), shards);
      if (!marked[shard]) keys.push_back(key);
      marked[shard] = true;
    }
    keys.push_back(step.view->incarnation);
    std::vector<float> gradients(keys.size(), 1);

    uint64_t seen = 0;
    for (size_t i = 0; i < weights.size() && stage_.is_sync(); ++i)
      seen = hash_combine(seen, std::bit_cast<uint32_t>(weights[i]));
    for (Key key = 0; key < kWeightKeys; ++key) {
      if (gradient_of(batch, key) == 0) continue;
      keys.push_back(key);
      gradients.push_back(gradient_of(batch, key, seen));
    }
    const std::array<Segment, 3> segments{
        {{kMarks, shards}, {kOrigins, 1}, {kWeights, static_cast<uint32_t>(keys.size()) - shards - 1}}};
    return {.split = step.lease->split,
            .first = step.index,
            .last = step.index,
            .lease = step.lease->number,
            .samples = 1,
            .ends_lease = step.index + 1 == step.lease->end,
            .round = step.lease->round_of(step.index),
            .parts = {{std::make_shared<const ps::Route>(step.view, segments, keys, pool_),
                       Buffer::copy_of(std::span(gradients))}}};
  }

  void settle(const Step& step, const ps::Answer& answer) {
    const BatchId batch = batch_id(step.lease->split, step.index);
    log::info("batch {}: {}", batch, answer.expired ? "expired" : answer.repeat ? "a repeat" : "acknowledged");
    if (answer.expired) {
      release(*step.lease);
    } else {
      // A round is acknowledged once it is held, which vouches only for the rounds before it.
      const uint64_t unapplied = stage_.is_sync() ? 1 : 0;
      if (step.index >= unapplied) stage_.audit.acknowledged(answer.incarnation, batch - unapplied);
      if (!answer.repeat)
        report_.totals += {.batches = 1, .samples = 1, .compute_seconds = to_seconds(stage_.compute_time)};
      stage_.cue(Cue::kStep, *this);
    }
    --step.lane->in_flight;
    go_on(*step.lane);
  }

  std::vector<Lane> lanes_;
  std::deque<ps::Lease> untaken_;
  ps::TrainerReport report_;
};

/// Takes assignments as eval::Evaluator does, and reads the whole snapshot for each.
class EvaluatorProcess : public Worker {
 public:
  using Worker::Worker;

 private:
  void describe(ps::Heartbeat& heartbeat) override {
    heartbeat.evaluator = report_;
    heartbeat.evaluator.ready = true;
  }

  void follow(const ps::Directive& directive) override {
    Worker::follow(directive);
    if (directive.evaluator.assignment != report_.assignment) report_ = {};
    go_on();
  }

  void go_on() {
    const ps::EvaluatorOrders orders = directive_.evaluator;
    if (scoring_ || std::exchange(last_, orders.assignment) == orders.assignment || last_ == 0) return;
    scoring_ = true;
    pull_weights(view_, {ps::Moment::Kind::kSnapshot, orders.snapshot}, [this, orders](const ps::Answer& weights) {
      if (!weights.expired) stage_.audit.read(orders.snapshot, hash_bytes(weights.values.text()));
      after(stage_.compute_time, [this, orders, expired = weights.expired] {
        report_ = {.assignment = expired ? 0 : orders.assignment,
                   .state = orders.data.locator + std::to_string(orders.snapshot)};
        membership_.report_now();
        scoring_ = false;
        go_on();
      });
    });
  }

  ps::EvaluatorReport report_;
  uint64_t last_ = 0;
  bool scoring_ = false;
};

}  // namespace

std::unique_ptr<MemberProcess> make_member(Stage& stage, const ps::Identity& identity, uint32_t host) {
  if (identity.role == ps::Role::kServer) return std::make_unique<ServerProcess>(stage, identity, host);
  if (identity.role == ps::Role::kTrainer) return std::make_unique<TrainerProcess>(stage, identity, host);
  return std::make_unique<EvaluatorProcess>(stage, identity, host);
}

}  // namespace cistern::sim
