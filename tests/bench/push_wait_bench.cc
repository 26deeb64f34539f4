// Joins a running job as a client, pushes one row every 2 ms, and prints how long the acknowledgements took.
// A stall of the server therefore shows at nearly its full length. pin_waits.py runs it.
// Usage: push_wait_bench COORDINATOR SECONDS
#include <algorithm>
#include <cstdio>
#include <thread>

#include "common/base/error.h"
#include "trainer/client/session.h"

namespace cistern {
namespace {

/// In milliseconds, ascending.
std::vector<double> time_pushes(trainer::Session& session, Duration length) {
  const Segment segment{session.declare({.name = "probe", .dim = 1, .optimizer = {.type = "sgd"}}), 1};
  const Key key = 0;
  const float gradient = 1;
  const auto view = session.await_view();
  const auto route =
      std::make_shared<ps::Route>(view, std::span(&segment, 1), std::span(&key, 1), session.client().pool());
  ps::Push push{.split = session.stream(), .parts = {{route, Buffer::copy_of(&gradient, sizeof gradient)}}};
  const auto send = [&] {
    const Time start = Clock::now();
    if (session.client().push(view, push).get().expired) throw Error("the job refused a push");
    push.last = ++push.first;
    return 1e3 * to_seconds(Clock::now() - start);
  };

  send();  // It also waits for the connection and the new table.
  std::vector<double> waits;
  for (const Time end = Clock::now() + length; Clock::now() < end;) {
    waits.push_back(send());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  std::ranges::sort(waits);
  return waits;
}

}  // namespace
}  // namespace cistern

int main(int argc, char** argv) try {
  if (argc != 3 || std::stoi(argv[2]) < 1) throw cistern::BadInput("usage: push_wait_bench COORDINATOR SECONDS");
  cistern::trainer::Session session({argv[1]});
  session.attend([&] {
    const std::vector<double> waits = cistern::time_pushes(session, std::chrono::seconds(std::stoi(argv[2])));
    std::printf("{\"pushes\": %zu, \"median\": %.2f, \"p99\": %.2f, \"longest\": %.2f}\n", waits.size(),
                waits[waits.size() / 2], waits[waits.size() * 99 / 100], waits.back());
  });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
