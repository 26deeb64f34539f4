#include "tests/simulation/bugs.h"

#include "common/net/envelope.h"
#include "ps/client/view_codec.h"

namespace cistern::sim {
namespace {

using Status = wire::Reply::Status;

void restamp_old_push(Stage& stage, Process& sender, const net::Peer& peer, const net::Message& message) {
  if (!net::Header(message)->isPush()) return;
  // A copy is held back, and comes again under the view of that time.
  sender.after(stage.network.some_time(Network::kLongestDelay), [&stage, &sender, peer, message] {
    const net::Header header(message);
    const ps::View& view = stage.audit.memo().value().view;
    const auto stamp = header->getPush().getStamp();
    if (stamp.getIncarnation() == view.incarnation || view.servers != std::vector{peer}) return;
    net::Draft draft;
    draft->setPush(header->getPush());
    encode(view, draft->getPush().initStamp());
    sender.send(peer, draft.finish(message.frames));
  });
}

void accept_for_old_feed(const net::Peer& peer, net::Message& message) {
  const net::Header header(message);
  if (peer.starts_with("server ") && header->isReply() && header->getReply().getStatus() == Status::EXPIRED)
    message = net::make_reply(header->getRequest(), Status::OK);
}

/// Returns whether it did.
bool answer_for_backup(Stage& stage, Process& sender, const net::Peer& peer, const net::Message& message) {
  const net::Header header(message);
  if (!header->isForward() || header->getForward().getBatches().size() == 0) return false;
  sender.after(1ms, [&stage, &sender, peer, reply = net::make_reply(header->getRequest(), Status::OK)] {
    sender.receive(peer, reply, stage.network.now());
  });
  return true;
}

}  // namespace

Network::Tap tap_for_bug(Stage& stage) {
  if (stage.bug == Bug::kNone) return nullptr;
  return [&stage](Process& sender, const net::Peer& peer, net::Message& message) {
    if (stage.bug == Bug::kOldIncarnation) restamp_old_push(stage, sender, peer, message);
    if (stage.bug == Bug::kOldFeed) accept_for_old_feed(peer, message);
    return stage.bug != Bug::kForgedAcknowledge || !answer_for_backup(stage, sender, peer, message);
  };
}

}  // namespace cistern::sim
