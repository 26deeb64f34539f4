#include "common/job/table_codec.h"
#include "common/net/envelope.h"
#include "ps/client/control.h"
#include "ps/client/wire_lists.h"
#include "ps/store/ledger_codec.h"

namespace cistern::ps {
namespace {

void write(const View& view, wire::View::Builder out) {
  out.setVersion(view.version);
  out.setIncarnation(view.incarnation);
  out.setEpoch(view.epoch);
  out.setSeed(view.seed);
  write_values(view.servers, out.initServers(view.servers.size()));
  write_values(view.owners, out.initOwners(view.owners.size()));
  write_list(view.tables, out.initTables(view.tables.size()),
             [](const TableSpec& spec, auto element) { cistern::encode(spec, element); });
  out.setJob(view.job);
  out.setServerMemory(view.server_memory);
  out.setDirectIo(view.direct_io);
  out.setRestoreFrom(view.restore_from);
  out.setRestoreProgress(view.restore_progress);
}

View read(wire::View::Reader in) {
  View view{.version = in.getVersion(),
            .incarnation = in.getIncarnation(),
            .epoch = in.getEpoch(),
            .seed = in.getSeed(),
            .servers = read_values<std::string>(in.getServers()),
            .owners = read_values<uint32_t>(in.getOwners()),
            .tables = read_list(in.getTables(), [](auto table) { return cistern::decode(table); }),
            .job = in.getJob(),
            .server_memory = in.getServerMemory(),
            .direct_io = in.getDirectIo(),
            .restore_from = in.getRestoreFrom(),
            .restore_progress = in.getRestoreProgress()};
  for (const uint32_t owner : view.owners) {
    if (owner >= view.servers.size()) throw Error("its shard map names server {} of {}", owner, view.servers.size());
  }
  return view;
}

void write(const ServerOrders& orders, wire::ServerOrders::Builder out) {
  encode(orders.closed, out.initClosed(orders.closed.intervals().size()));
  write_list(orders.pins, out.initPins(orders.pins.size()), [](const ServerOrders::Pin& pin, auto element) {
    element.setSnapshot(pin.snapshot);
    element.setCheckpointPart(pin.checkpoint_part);
  });
  out.setReportAtStep(orders.report_at_step);
  out.setGateVersion(orders.gate_version);
  out.setStepLimit(orders.step_limit);
  out.setRoundsCommitted(orders.rounds_committed);
}

ServerOrders read(wire::ServerOrders::Reader in) {
  const auto read_pin = [](auto pin) { return ServerOrders::Pin{pin.getSnapshot(), pin.getCheckpointPart()}; };
  return {.closed = decode(in.getClosed()),
          .pins = read_list(in.getPins(), read_pin),
          .report_at_step = in.getReportAtStep(),
          .gate_version = in.getGateVersion(),
          .step_limit = in.getStepLimit(),
          .rounds_committed = in.getRoundsCommitted()};
}

void write(const DataSplit& split, wire::DataSplit::Builder out) {
  out.setRows(split.rows);
  out.setLocator(as_data(split.locator));
}

DataSplit read(wire::DataSplit::Reader in) { return {in.getRows(), as_string(in.getLocator())}; }

void write(const TrainerOrders& orders, wire::TrainerOrders::Builder out) {
  write_list(orders.leases, out.initLeases(orders.leases.size()), [](const Lease& lease, auto element) {
    element.setNumber(lease.number);
    element.setSplit(lease.split);
    element.setFirst(lease.first);
    element.setEnd(lease.end);
    write(lease.data, element.initData());
    element.setLane(lease.lane);
    element.setFirstRound(lease.first_round);
    write_values(lease.lane_ends, element.initLaneEnds(lease.lane_ends.size()));
  });
  out.setMaxStaleness(orders.max_staleness);
  out.setPause(orders.pause);
  out.setMaxLag(orders.max_lag);
}

TrainerOrders read(wire::TrainerOrders::Reader in) {
  const auto read_lease = [](auto lease) {
    return Lease{.number = lease.getNumber(),
                 .split = lease.getSplit(),
                 .first = lease.getFirst(),
                 .end = lease.getEnd(),
                 .data = read(lease.getData()),
                 .lane = lease.getLane(),
                 .first_round = lease.getFirstRound(),
                 .lane_ends = read_values<uint64_t>(lease.getLaneEnds())};
  };
  return {read_list(in.getLeases(), read_lease), in.getMaxStaleness(), in.getMaxLag(), in.getPause()};
}

void write(const EvaluatorOrders& orders, wire::EvaluatorOrders::Builder out) {
  out.setAssignment(orders.assignment);
  out.setSnapshot(orders.snapshot);
  write(orders.data, out.initData());
}

EvaluatorOrders read(wire::EvaluatorOrders::Reader in) {
  return {in.getAssignment(), in.getSnapshot(), read(in.getData())};
}

}  // namespace

net::Message to_message(const Directive& directive) {
  net::Draft draft;
  auto out = draft->initDirective();
  out.setToken(directive.token);
  out.setSequence(directive.sequence);
  out.setName(directive.name);
  if (directive.view) write(*directive.view, out.initView());
  out.setStep(directive.step);
  out.setEnding(static_cast<uint8_t>(directive.ending));
  out.setReason(directive.reason);
  out.setStream(directive.stream);
  write_list(directive.refusals, out.initRefusals(directive.refusals.size()), [](const auto& refusal, auto element) {
    element.setTable(refusal.first);
    element.setReason(refusal.second);
  });
  write(directive.server, out.initServer());
  write(directive.trainer, out.initTrainer());
  write(directive.evaluator, out.initEvaluator());
  return draft.finish();
}

Directive read_directive(const net::Message& message) {
  const net::Header header(message);
  if (!header->isDirective()) throw Error("it is not a directive; is that really the coordinator's address?");
  const auto in = header->getDirective();
  Directive directive{.token = in.getToken(),
                      .sequence = in.getSequence(),
                      .name = in.getName(),
                      .view = in.hasView() ? std::make_shared<const View>(read(in.getView())) : nullptr,
                      .step = in.getStep(),
                      .ending = read_enum(in.getEnding(), Ending::kFailed),
                      .reason = in.getReason(),
                      .stream = in.getStream(),
                      .server = read(in.getServer()),
                      .trainer = read(in.getTrainer()),
                      .evaluator = read(in.getEvaluator())};
  for (const auto refusal : in.getRefusals()) directive.refusals[refusal.getTable()] = refusal.getReason();
  return directive;
}

}  // namespace cistern::ps
