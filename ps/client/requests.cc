#include "ps/client/requests.h"

#include "common/net/envelope.h"
#include "ps/client/view_codec.h"
#include "ps/client/wire_lists.h"
#include "ps/client/wire_values.h"

namespace cistern::ps {
namespace {

void write_keys(const Route& route, size_t server, wire::Pull::Builder out) {
  encode(*route.view(), out.initStamp());
  write_segments(route.shares()[server].segments, out);
}

void write_name(const Push& push, wire::Push::Builder out) {
  out.setSplit(push.split);
  out.setFirst(push.first);
  out.setLast(push.last);
  out.setLease(push.lease);
  out.setSamples(push.samples);
  out.setNarrow(push.narrow);
  out.setSkip(push.skip);
  out.setEndsLease(push.ends_lease);
  out.setTurn(push.turn);
  if (push.rate) out.setRate(*push.rate);
  write_tunings(push.tunings, out);
  if (push.round) {
    auto round = out.initRound();
    round.setNumber(push.round->number);
    round.setLane(push.round->lane);
    round.setLanes(push.round->lanes);
  }
}

}  // namespace

net::Call make_pull(uint64_t number, const Pull& wanted) {
  const Route& route = *wanted.route;
  const Moment& moment = wanted.moment;
  net::Call call{number};
  for (size_t server = 0; server < route.shares().size(); ++server) {
    net::Draft draft(number);
    auto pull = draft->initPull();
    write_keys(route, server, pull);
    pull.setNarrow(wanted.narrow);
    pull.setSurvey(wanted.survey.has_value());
    pull.setSplit(wanted.survey.value_or(0));
    if (moment.kind == Moment::Kind::kSnapshot) pull.setSnapshot(moment.number);
    if (moment.kind == Moment::Kind::kRound) pull.setRound(moment.number);
    call.requests.emplace_back(route.view()->servers[server], draft.finish({route.shares()[server].keys}));
  }
  return call;
}

net::Call make_announcement(const Route& route) {
  net::Call call;
  for (size_t server = 0; server < route.shares().size(); ++server) {
    net::Draft draft;
    write_keys(route, server, draft->initAnnounce());
    call.requests.emplace_back(route.view()->servers[server], draft.finish({route.shares()[server].keys}));
  }
  return call;
}

net::Call make_push(uint64_t number, const View& view, const Push& push, BufferPool& pool) {
  std::vector<Push::Part> all = push.parts;
  if (push.then_pull) all.push_back({.route = push.then_pull, .read_back = true, .read_only = true});
  std::vector<std::vector<Buffer>> gradients;
  gradients.reserve(all.size());
  for (const Push::Part& part : all) {
    gradients.push_back(part.read_only ? std::vector<Buffer>(view.servers.size())
                                       : part.route->divide(part.gradients, pool));
  }

  net::Call call{number};
  for (size_t server = 0; server < view.servers.size(); ++server) {
    net::Draft draft(number);
    auto out = draft->initPush();
    encode(view, out.initStamp());
    write_name(push, out);
    // Servers' clocks run alike, so under a new map any one will do.
    if (!push.basis.empty()) out.setBasis(static_cast<int64_t>(push.basis[server % push.basis.size()]));
    std::vector<Buffer> frames;
    auto parts = out.initParts(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      const Route::Share& share = all[i].route->shares()[server];
      write_segments(share.segments, parts[i]);
      parts[i].setReadBack(all[i].read_back);
      parts[i].setReadOnly(all[i].read_only);
      frames.push_back(share.keys);
      frames.push_back(push.narrow ? narrow(gradients[i][server], pool) : gradients[i][server]);
    }
    call.requests.emplace_back(view.servers[server], draft.finish(std::move(frames)));
  }
  return call;
}

net::Call make_commit(uint64_t number, const View& view, uint64_t rounds) {
  net::Draft draft(number);
  auto commit = draft->initCommit();
  encode(view, commit.initStamp());
  commit.setRounds(rounds);
  const net::Message message = draft.finish();
  net::Call call{number};
  for (const std::string& server : view.servers) call.requests.emplace_back(server, message);
  return call;
}

Answer read_answer(const Delivery& delivery, BufferPool& pool) {
  const net::Outcome& outcome = delivery.outcome;
  using Kind = net::Outcome::Kind;
  if (outcome.kind == Kind::kExpired) return {.expired = true};
  if (outcome.kind == Kind::kRefused) throw BadInput("{}", outcome.problem);
  if (outcome.kind == Kind::kUnanswered) throw Error("{}", outcome.problem);

  Answer answer{.repeat = true, .incarnation = delivery.incarnation, .dropped = delivery.dropped};
  std::vector<Buffer> shares;
  std::vector<Buffer> pulled;
  for (const net::Message& message : outcome.replies) {
    const net::Header header(message);
    const auto reply = header->getReply();
    answer.repeat = answer.repeat && reply.getRepeat();
    answer.clocks.push_back(reply.getClock());
    answer.staleness = std::max(answer.staleness, reply.getStaleness());
    answer.uses_disk = answer.uses_disk || reply.getUsesDisk();
    if (reply.getText().size() > 0) answer.delay = reply.getText();
    answer.unseen_keys += reply.getUnseenKeys();
    answer.position = std::min(answer.position, reply.getPosition());
    answer.rows.resize(std::max<size_t>(answer.rows.size(), reply.getRows().size()));
    for (size_t segment = 0; const uint64_t rows : reply.getRows()) answer.rows[segment++] += rows;
    const auto values_in = [&](size_t frame) {
      const Buffer values = frame < message.frames.size() ? message.frames[frame] : Buffer();
      return delivery.narrow ? widen(values, pool) : values;
    };
    if (delivery.route) shares.push_back(values_in(0));
    if (delivery.then_pull) pulled.push_back(values_in(delivery.route ? 1 : 0));
  }
  if (delivery.route) answer.values = delivery.route->join(shares, pool);
  if (delivery.then_pull) answer.pulled = delivery.then_pull->join(pulled, pool);
  return answer;
}

}  // namespace cistern::ps
