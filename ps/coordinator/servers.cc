#include <algorithm>

#include "common/base/log.h"
#include "ps/coordinator/coordinator.h"

namespace cistern::ps {

Time Coordinator::admit_servers(Time now) {
  const Time due = links_.advance(now);
  for (const Seat* seat : links_.take_passed()) {
    const Identity& identity = seat->last.identity;
    // A server that comes back at its old address has lost what it held there.
    for (Seat* other : roster_.present()) {
      if (other == seat || other->role() != Role::kServer || other->is_candidate) continue;
      if (other->last.identity.address == identity.address)
        remove(*other, Seat::Presence::kLost, fmt::format("is gone: {} now has its address", seat->name));
    }
    if (!seat->is_active()) continue;
    log::info("{} answers at {}", seat->name, identity.address);
    layout_.add(seat->token(), {identity.address, identity.host, identity.pid});
  }
  for (Seat* seat : links_.hopeless(kPatience, now))
    remove(*seat, Seat::Presence::kLost, "could not be admitted in " + format_duration(kPatience));
  return due;
}

void Coordinator::lose_server(const Seat& seat, const std::string& news) {
  if (phase_ >= Phase::kDisbanding || !layout_.whereabouts().sites.contains(seat.token())) return;
  const size_t led = layout_.duties_of(seat.token()).leads.size();
  const size_t servers =
      staying(Role::kServer).size() + (layout_.whereabouts().sites.at(seat.token()).retiring ? 0 : 1);
  if (!layout_.remove(seat.token())) {
    servers_before_loss_ = servers;
    return go_back(news, phase_ == Phase::kLoading && seat.last.blame != Blame::kNone);
  }
  if (led == 0) return;
  ++setbacks_.failovers;
  log::warning("the backups of its {} shards take over", led);
}

void Coordinator::go_back(const std::string& news, bool distrust) {
  setbacks_in_a_row_ = step_ > furthest_setback_ ? 1 : setbacks_in_a_row_ + 1;
  furthest_setback_ = std::max(furthest_setback_, step_);
  if (early_end_) {
    return fail(fmt::format("{}; then {} before a checkpoint was written, so --resume goes on from an earlier one",
                            early_end_->reason, news));
  }
  if (setbacks_in_a_row_ > charter_.max_rollbacks_in_a_row) {
    return fail(fmt::format("{}, and the job has gone back {} times without getting past step {}", news,
                            setbacks_in_a_row_ - 1, furthest_setback_));
  }
  const bool knows_step = !takes_over();  // The lost server never reported to this coordinator.
  try {
    if (!knows_step) step_ = std::max(step_, recorder_.last_recorded_step());
    const std::optional<Recorder::Restart> restart = start_from_checkpoint("a server was lost", distrust);
    const uint64_t step = progress_.total().batches;
    const uint64_t lost = step_ - std::min(step_, step);
    log::warning("it held shards that had no backup, so the job goes back {} to {}",
                 knows_step ? fmt::format("{} steps, from step {}", lost, step_)
                 : lost > 0 ? fmt::format("at least {} steps,", lost)
                            : "an unknown number of steps,",
                 restart ? fmt::format("its checkpoint of step {}", step) : "its start");
    ++setbacks_.rollbacks;
    setbacks_.steps_repeated += lost;
    step_ = step;
  } catch (const Error& error) {
    fail(fmt::format("{}, and the job cannot go back: {}", news, error.what()));
  }
}

std::optional<Recorder::Restart> Coordinator::start_from_checkpoint(const std::string& reason, bool distrust) {
  course_.reset();
  gate_.open_until(0);
  phase_ = Phase::kGathering;
  snapshots_.abandon(reason);
  if (distrust) recorder_.set_damaged_aside();
  std::optional<Recorder::Restart> restart = recorder_.go_back();
  catalog_.go_back(restart ? restart->folder : "", restart ? restart->tables : charter_.tables);
  progress_ = restart ? restart->progress : charter_.progress.value_or(Ledger());
  snapshots_.go_back(restart.value_or(Recorder::Restart{.progress = progress_, .trend = charter_.trend}));
  return restart;
}

void Coordinator::move_shards() {
  layout_.advance();
  if (!layout_.is_frozen() && snapshots_.is_empty() && !early_end_ && layout_.can_hand_over()) layout_.freeze();

  const size_t before = std::exchange(moves_left_, layout_.moves_left());
  if (before == 0 && moves_left_ > 0) log::info("{} copies of shards are to be made or handed over", moves_left_);
  if (before > 0 && moves_left_ == 0) {
    log::info("all shards are in place");
    if (layout_.is_short_of_servers())
      log::warning("there are too few servers for {} copies of each shard", charter_.cluster.replicas);
  }

  for (const auto& [server, site] : layout_.whereabouts().sites) {
    if (site.retiring && !layout_.holds_any(server)) roster_.find(server)->dismiss(Ending::kDone);
  }
  if (all_servers_retire() && !is_service()) stop("the last server was told to stop");
}

bool Coordinator::all_servers_retire() const {
  return std::ranges::all_of(layout_.whereabouts().sites, [](const auto& site) { return site.second.retiring; });
}

void Coordinator::release_servers() {
  if (!course_->final_step) {
    if (!snapshots_.has_room()) return;
    snapshots_.pin(false, true);
    course_->final_step = step_;
  }
  if (!snapshots_.is_empty()) return;
  servers_before_loss_ = charter_.cluster.servers;
  while (!layout_.whereabouts().sites.empty()) {
    const ServerId server = layout_.whereabouts().sites.begin()->first;
    roster_.find(server)->dismiss(Ending::kDone);
    layout_.remove(server);
  }
  start_from_checkpoint("the last server was told to stop", false);
  log::info("the last server was told to stop; the next ones go on from {}", snapshots_.last_checkpoint());
}

void Coordinator::commit_layout() {
  if (std::exchange(mapped_version_, layout_.leaders_version()) != layout_.leaders_version()) {
    catalog_.map_shards(layout_);
    if (snapshots_.abandon("a server was lost") && course_) course_->timetable.owe_checkpoint();
    if (course_) course_->final_step.reset();
  }
  const std::pair current(layout_.revision(), catalog_.view()->version);
  if (current == saved_ && snapshots_.trend() == saved_trend_) return;
  recorder_.keep_memo(
      {generation_, charter_.data_fingerprint, *catalog_.view(), layout_.whereabouts(), snapshots_.trend(), setbacks_});
  saved_ = current;
  saved_trend_ = snapshots_.trend();
}

void Coordinator::direct_servers() {
  ServerOrders orders{.rate_scale = snapshots_.trend().rate_scale, .sealed = is_sealed()};
  gate_.write(orders);
  if (course_) {
    // Shards must agree on what is closed when they pin, or their ledgers could not be compared after a restore.
    if (!snapshots_.is_pinning()) course_->announced_closed = course_->training.book().closed();
    orders.closed = course_->announced_closed;
    orders.report_at_step =
        std::min({course_->timetable.next_step_after(step_), meter_.awaited_step(), course_->training.awaited_step()});
  }
  const std::vector<const ServerReport*> reports = server_reports();
  if (!reports.empty())
    orders.rounds_committed = std::ranges::min(reports, {}, &ServerReport::rounds_held)->rounds_held;

  const std::vector<ServerId>& leaders = layout_.leaders();
  for (const auto& [server, site] : layout_.whereabouts().sites) {
    ServerOrders& wanted = roster_.find(server)->wanted.server = orders;
    wanted.duties = layout_.duties_of(server);
    if (!wanted.duties.leads.empty())
      wanted.pins = snapshots_.orders_for(std::ranges::lower_bound(leaders, server) - leaders.begin());
  }
}

std::vector<const ServerReport*> Coordinator::server_reports() {
  std::vector<const ServerReport*> reports;
  for (const ServerId leader : layout_.leaders()) {
    const Seat* seat = roster_.find(leader);
    if (seat == nullptr || !seat->last.server.ready || seat->last.server.duties_version < layout_.leaders_version())
      return {};
    reports.push_back(&seat->last.server);
  }
  return reports;
}

}  // namespace cistern::ps
