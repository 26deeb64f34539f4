#include "common/base/key_numbers.h"

#include <gtest/gtest.h>

#include <map>

#include "common/base/random.h"

namespace cistern {
namespace {

TEST(KeyNumbers, AgreesWithAMapOverManyUsesOfAnySize) {
  Random random(1);
  KeyNumbers numbers;
  for (const size_t count : {0, 1, 1000, 100'000, 3, 0, 40'000}) {
    std::vector<uint64_t> keys(count), distinct;
    std::vector<uint32_t> expected, found(count);
    std::map<uint64_t, uint32_t> known;
    for (uint64_t& key : keys) {
      key = random.below(count) - 1;
      if (known.try_emplace(key, distinct.size()).second) distinct.push_back(key);
      expected.push_back(known[key]);
    }
    numbers.start(count);
    numbers.add(std::span(keys).first(count / 3), found.data());
    numbers.add(std::span(keys).subspan(count / 3), found.data() + count / 3);
    EXPECT_EQ(found, expected) << count;
    EXPECT_EQ(std::vector(numbers.distinct().begin(), numbers.distinct().end()), distinct) << count;
  }
}

}  // namespace
}  // namespace cistern
