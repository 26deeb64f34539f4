#include "ps/coordinator/memo.h"

#include <capnp/message.h>
#include <capnp/serialize.h>

#include "ps/client/view_codec.h"
#include "ps/client/wire_lists.h"
#include "schema/coordinator.capnp.h"

// The bytes are an XXH3 hash of the rest, little-endian, and a CoordinatorState as a flat Cap'n Proto message.
namespace cistern::ps {
namespace {

constexpr uint32_t kFormat = 2;

void write(const Whereabouts& whereabouts, wire::CoordinatorState::Builder out) {
  write_list(whereabouts.sites, out.initSites(whereabouts.sites.size()), [](const auto& site, auto element) {
    element.setToken(site.first);
    element.setAddress(site.second.address);
    element.setHost(site.second.host);
    element.setPid(site.second.pid);
    element.setRetiring(site.second.retiring);
  });
  write_list(whereabouts.shards, out.initShards(whereabouts.shards.size()), [](const auto& shard, auto element) {
    element.setLeader(shard.leader);
    write_list(shard.backups, element.initBackups(shard.backups.size()), [](const auto& backup, auto each) {
      each.setServer(backup.server);
      each.setCopy(backup.copy);
      each.setInherited(backup.inherited);
      each.setSynced(backup.synced);
    });
  });
  write_list(whereabouts.feeds, out.initFeeds(whereabouts.feeds.size()), [](const auto& feed, auto element) {
    element.setSource(feed.first.first);
    element.setTarget(feed.first.second);
    element.setId(feed.second);
  });
}

Whereabouts read(wire::CoordinatorState::Reader in) {
  const auto read_backup = [](auto each) {
    return Whereabouts::Backup{each.getServer(), each.getCopy(), each.getInherited(), each.getSynced()};
  };
  Whereabouts whereabouts;
  for (const auto site : in.getSites()) {
    whereabouts.sites[site.getToken()] = {site.getAddress(), site.getHost(), site.getPid(), site.getRetiring()};
  }
  for (const auto shard : in.getShards())
    whereabouts.shards.push_back({shard.getLeader(), read_list(shard.getBackups(), read_backup)});
  for (const auto feed : in.getFeeds()) whereabouts.feeds[{feed.getSource(), feed.getTarget()}] = feed.getId();
  return whereabouts;
}

}  // namespace

std::string to_bytes(const Memo& memo) {
  capnp::MallocMessageBuilder builder;
  auto out = builder.initRoot<wire::CoordinatorState>();
  out.setFormat(kFormat);
  out.setGeneration(memo.generation);
  out.setDataFingerprint(memo.data_fingerprint);
  out.setTrend(to_text(memo.trend));
  out.setFailovers(memo.setbacks.failovers);
  out.setRollbacks(memo.setbacks.rollbacks);
  out.setStepsRepeated(memo.setbacks.steps_repeated);
  encode(memo.view, out.initView());
  write(memo.whereabouts, out);
  const std::string message = as_string(capnp::messageToFlatArray(builder).asBytes());
  const uint64_t hash = hash_bytes(message);
  return std::string(reinterpret_cast<const char*>(&hash), sizeof(hash)) + message;
}

Memo read_memo(const std::string& bytes) {
  const Buffer aligned = Buffer::copy_of(bytes.data(), bytes.size());
  const auto words = aligned.as<const capnp::word>();
  if (words.size() < 2 || aligned.as<uint64_t>()[0] != hash_bytes(aligned.text().substr(sizeof(uint64_t)))) {
    throw Error("its checksum is wrong");
  }
  capnp::FlatArrayMessageReader reader({words.data() + 1, words.size() - 1});
  const auto in = reader.getRoot<wire::CoordinatorState>();
  if (in.getFormat() > kFormat)
    throw Error("it has format {}, and this Cistern reads up to {}", in.getFormat(), kFormat);
  return {.generation = in.getGeneration(),
          .data_fingerprint = in.getDataFingerprint(),
          .view = decode(in.getView()),
          .whereabouts = read(in),
          .trend = read_trend(in.getTrend()),
          .setbacks = {in.getFailovers(), in.getRollbacks(), in.getStepsRepeated()}};
}

}  // namespace cistern::ps
