#include <gtest/gtest.h>

#include <set>

#include "common/base/hash.h"
#include "common/base/interval_set.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cistern {
namespace {

using namespace std::chrono_literals;

// Stored data depends on these. They are the published values of XXH3 and SplitMix64.
TEST(Hash, NeverChanges) {
  EXPECT_EQ(hash_bytes(""), 0x2d06800538d394c2U);
  EXPECT_EQ(hash_bytes("abc"), 0x78af5f94892f3950U);
  Random random(0);
  EXPECT_EQ(random.next(), 0xe220a8397b1dcdafU);
  EXPECT_EQ(random.next(), 0x6e789e6aa1b965f4U);
  EXPECT_EQ(hash_combine(0, 5), mix64(0xe220a8397b1dcdafU ^ 5));
}

TEST(Random, ShufflesIntoEveryOrderEvenly) {
  Random random(1);
  int counts[9] = {};
  for (int round = 0; round < 6000; ++round) {
    int items[] = {0, 1, 2};
    random.shuffle(std::span<int>(items));
    ++counts[items[0] * 3 + items[1]];
  }
  for (int pair = 0; pair < 9; ++pair) EXPECT_NEAR(counts[pair], pair % 4 == 0 ? 0 : 1000, 120);
}

TEST(IntervalSet, MatchesAPlainSet) {
  Random random(2);
  IntervalSet set;
  std::set<uint64_t> plain;
  for (int round = 0; round < 200; ++round) {
    const uint64_t begin = random.below(200);
    const uint64_t end = begin + random.below(5);
    set.insert({begin, end});
    for (uint64_t value = begin; value < end; ++value) plain.insert(value);
    ASSERT_EQ(set.count(), plain.size());
    size_t runs = 0;
    for (uint64_t value = 0; value < 210; ++value) {
      ASSERT_EQ(set.contains(value), plain.contains(value));
      runs += plain.contains(value) && !plain.contains(value + 1);
    }
    ASSERT_EQ(set.intervals().size(), runs);
  }
}

TEST(Text, FindsTheNearestWord) {
  EXPECT_EQ(nearest("EPOCS", {"seed", "epochs", "mode"}), "epochs");
  EXPECT_EQ(nearest("ab", {"ac", "ad"}), "ac");
  EXPECT_EQ(nearest("a", {}), "");
}

TEST(Text, QuotesSafelyAndJoins) {
  EXPECT_EQ(quote("a\n\x1b"), "'a\\x0a\\x1b'");
  EXPECT_EQ(quote(std::string(81, 'x')), "'" + std::string(80, 'x') + "...'");
  EXPECT_EQ(join({"a", "", "b"}), "a, , b");
}

TEST(Units, ParseSizes) {
  const std::pair<const char*, uint64_t> good[] = {
      {"512", 512}, {"512B", 512}, {"4GiB", 4 * kGiB}, {"4gi", 4 * kGiB}, {"1.5 GB", 1'500'000'000}, {"2k", 2000}};
  for (const auto& [text, bytes] : good) EXPECT_EQ(parse_bytes(text).value_or(0), bytes) << text;
  for (const char* text : {"", "B", "-1", "4GiBs", "nan", "inf", "1e30", "1,5GB"})
    EXPECT_FALSE(parse_bytes(text)) << text;
}

TEST(Units, ParseDurations) {
  const std::pair<const char*, Duration> good[] = {{"250ms", 250ms}, {"30", 30s}, {"1.5h", 90min}, {"2d", 48h}};
  for (const auto& [text, duration] : good) EXPECT_TRUE(parse_duration(text) == duration) << text;
  for (const char* text : {"", "s", "-1s", "5w", "1e300"}) EXPECT_FALSE(parse_duration(text)) << text;
}

TEST(Units, FormatForPeople) {
  EXPECT_EQ(join({format_bytes(1023), format_bytes(3 * kGiB / 2)}), "1023 B, 1.5 GiB");
  EXPECT_EQ(join({format_duration(1500ms), format_duration(59990ms), format_duration(125s), format_duration(61min)}),
            "1.5s, 1m 00s, 2m 05s, 1h 01m");
  EXPECT_EQ(join({format_count(0), format_count(999), format_count(1234567)}, " "), "0 999 1,234,567");
}

}  // namespace
}  // namespace cistern
