#include "common/net/envelope.h"

#include <kj/io.h>

#include "common/base/error.h"

namespace cistern::net {
namespace {

constexpr unsigned kFirstSegmentWords = 256;

kj::ArrayPtr<const capnp::word> words_of(const Buffer& bytes) {
  const auto words = bytes.as<const capnp::word>();
  return {words.data(), words.size()};
}

// A few bytes can describe millions of empty list elements, each of which a reader would allocate for. Reading a field
// again counts again, hence the factor.
capnp::ReaderOptions limits_for(const Buffer& bytes) {
  constexpr uint64_t kSpareWords = 16384;
  constexpr uint64_t kReadings = 16;
  capnp::ReaderOptions options;
  const uint64_t words = bytes.size() / sizeof(capnp::word);
  // The library's own limit is 64 MiB, which the state of a grouped metric can pass.
  const uint64_t most = std::max(options.traversalLimitInWords, 2 * words);
  options.traversalLimitInWords = std::min(most, kSpareWords + kReadings * words);
  return options;
}

}  // namespace

Draft::Draft(uint64_t request) : builder_(kFirstSegmentWords), root_(builder_.initRoot<wire::Envelope>()) {
  root_.setVersion(wire::PROTOCOL_VERSION);
  root_.setRequest(request);
}

Message Draft::finish(std::vector<Buffer> frames) {
  Buffer header = Buffer::allocate(capnp::computeSerializedSizeInWords(builder_) * sizeof(capnp::word));
  kj::ArrayOutputStream stream({static_cast<kj::byte*>(header.data()), header.size()});
  capnp::writeMessage(stream, builder_);
  return {std::move(header), std::move(frames)};
}

Header::Header(const Message& message)
    : bytes_(message.header), reader_(words_of(bytes_), limits_for(bytes_)), root_(reader_.getRoot<wire::Envelope>()) {
  if (root_.getVersion() != wire::PROTOCOL_VERSION) {
    throw OtherVersion("it speaks protocol version {}, not {}; run the same release of Cistern everywhere",
                       root_.getVersion(), wire::PROTOCOL_VERSION);
  }
}

Message make_reply(uint64_t request, wire::Reply::Status status, const std::string& text) {
  Draft draft(request);
  auto reply = draft->initReply();
  reply.setStatus(status);
  reply.setText(text);
  return draft.finish();
}

}  // namespace cistern::net
