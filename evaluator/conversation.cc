#include "evaluator/conversation.h"

#include <poll.h>
#include <unistd.h>

#include "common/base/units.h"

namespace cistern::eval {
namespace {

constexpr Duration kExitPatience = std::chrono::seconds(10);
constexpr uint64_t kMaxFrameBytes = 2 * kGiB;

bool read_exactly(int descriptor, void* into, size_t size) {
  for (auto* next = static_cast<char*>(into); size > 0;) {
    const ssize_t count = ::read(descriptor, next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    next += count;
    size -= count;
  }
  return true;
}

}  // namespace

std::optional<std::string> read_frame(int descriptor) {
  uint64_t size = 0;
  if (!read_exactly(descriptor, &size, sizeof(size)) || size > kMaxFrameBytes) return std::nullopt;
  std::string frame(size, '\0');
  if (!read_exactly(descriptor, frame.data(), size)) return std::nullopt;
  return frame;
}

bool write_frame(int descriptor, std::string_view frame) {
  const uint64_t size = frame.size();
  return write_all(descriptor, {reinterpret_cast<const char*>(&size), sizeof(size)}) && write_all(descriptor, frame);
}

Conversation::Conversation(const Command& command)
    : process_(command.arguments,
               {{STDOUT_FILENO, STDERR_FILENO},
                {kRequests, requests_.reader.number()},
                {kResults, results_.writer.number()},
                {kSetup, memory_file(command.setup).number()}},
               command.program) {
  requests_.reader = Descriptor();
  results_.writer = Descriptor();
}

bool Conversation::wait(Duration patience) const {
  pollfd results{results_.reader.number(), POLLIN};
  const auto milliseconds = static_cast<int>(std::chrono::duration_cast<std::chrono::milliseconds>(patience).count());
  int ready = 0;
  do {
    ready = ::poll(&results, 1, milliseconds);
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

void Conversation::finish() {
  requests_.writer = Descriptor();
  wait(kExitPatience);
}

}  // namespace cistern::eval
