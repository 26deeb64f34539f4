#include <fmt/core.h>
#include <gmock/gmock.h>

#include "common/data/expansion.h"
#include "common/data/text/records.h"
#include "common/data/text/text_opener.h"
#include "tests/common/data/examples.h"
#include "tests/support/support.h"

namespace cistern::data {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using testing::bad_input_message;
using ::testing::HasSubstr;

class Damage : public ::testing::Test {
 protected:
  Plan plan(const std::string& rows, const PlanOptions& options = {}) {
    return plan_data(config_, {folder_.write("a.csv", "label,price,user\n" + rows)}, options);
  }
  std::string refusal(const std::string& rows, const PlanOptions& options = {}) {
    return bad_input_message([&] { plan(rows, options); });
  }

  DataFolder folder_;
  DataConfig config_ = config_of({"price"}, {"user"});
};

TEST_F(Damage, SkippingLeavesExactlyTheWholeRows) {
  const std::string faults[] = {"2,1,a", ",1,a", "1,x,a", "1,1", "1,1,a,b", "1,1,\"a\"b", "1,1,a\0"s, "1,\"1,a"};
  const char* const endings[] = {"\n", "\r\n", "\r"};
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::string text = "label,price,user\n";
    Examples expected;
    config_.max_bad_rows = 0;
    for (uint64_t left = 100 + random.below(9000); left > 0; --left) {
      if (random.below(left < 3 ? 2 : 40) == 0) {
        text += faults[random.below(std::size(faults))];
        ++config_.max_bad_rows;
      } else {
        expected.push_back({static_cast<float>(left % 2), {static_cast<float>(left)}, {{left}}});
        text += fmt::format("{},{},\"{}\"", left % 2, left, left);
      }
      text += endings[seed % 3];
    }
    const std::string path = folder_.write("a.csv", seed % 2 == 0 ? text : gzipped(text));
    const PlanOptions options{.batch_size = static_cast<uint32_t>(1 + random.below(200))};
    EXPECT_EQ(plan_data(config_, {path}, options).skipped_rows, config_.max_bad_rows);
    ASSERT_TRUE(read_all(config_, path, options) == expected);
    --config_.max_bad_rows;
    EXPECT_THAT(bad_input_message([&] { plan_data(config_, {path}, options); }), HasSubstr("data.max_bad_rows"));
  }
}

TEST_F(Damage, ThePlanCountsSkippedRowsAndNamesTheFirst) {
  config_.max_bad_rows = 2;
  const std::string rows = "1,1,\"open\n1,2,b\n1,$3,c\n";
  EXPECT_THAT(describe("training", plan(rows)), AllOf(HasSubstr("1 row in 1 file, 1 split; 2 damaged rows skipped"),
                                                      HasSubstr("a.csv, line 2, column 3: the cell opens a quote"),
                                                      HasSubstr("a.csv, line 4, column 'price': '$3'")));
  EXPECT_THAT(refusal(rows + "1\n"), AllOf(HasSubstr("line 5"), HasSubstr("one damaged row more than the 2")));
  EXPECT_THAT(refusal(rows, {.labels = false}), AllOf(HasSubstr("line 2"), HasSubstr("Prediction skips no row")));
  EXPECT_THAT(refusal("cat,1,a\n"), AllOf(HasSubstr("every row"), HasSubstr("data.classes")));
}

TEST_F(Damage, SkippingIsAdvisedOnlyForAFewRows) {
  const auto one_in = [&](int period, int count) {
    std::string rows;
    for (int row = 1; row <= count; ++row) rows += row % period == 0 ? "2,1,a\n" : "1,1,a\n";
    return refusal(rows);
  };
  const auto gives_only_the_cause = AllOf(HasSubstr("data.classes"), ::testing::Not(HasSubstr("max_bad_rows")));
  EXPECT_THAT(one_in(1, 3), AllOf(HasSubstr("line 2,"), gives_only_the_cause));
  EXPECT_THAT(one_in(1, 5000), AllOf(HasSubstr("line 2,"), gives_only_the_cause));
  EXPECT_THAT(one_in(4, 5000), AllOf(HasSubstr("line 5,"), gives_only_the_cause));
  EXPECT_THAT(one_in(4, 10), HasSubstr("set data.max_bad_rows"));
  EXPECT_THAT(one_in(100, 5000), HasSubstr("set data.max_bad_rows"));
}

TEST_F(Damage, FaultsOfAWholeFileAreNotSkipped) {
  config_.max_bad_rows = 100;
  EXPECT_THAT(refusal("0,1,a\n-1,1,a\n"), HasSubstr("both 0 and -1"));
  EXPECT_THAT(refusal("0,1.5,a\n1,\"1,5\",a\n"), HasSubstr("use one decimal mark"));
  EXPECT_THAT(refusal(std::string(kMaxRecordBytes + 9, 'x')), HasSubstr("longer than the limit"));
}

TEST_F(Damage, AQuoteThatStaysOpenPastTheLimitCostsOneRow) {
  config_.max_bad_rows = 1;
  std::string rows = "1,1,\"open\n";
  for (int row = 0; row < 20; ++row) rows += "1,1," + std::string(kMiB, 'x') + "\n";
  const Plan found = plan(rows);
  EXPECT_EQ(std::pair(found.rows, found.skipped_rows), std::pair(20UL, 1UL));
}

TEST_F(Damage, BlankRowsHaveALimit) {
  EXPECT_THAT(refusal("1,1,a\n" + std::string(kMaxBlankRecords + 1, '\n')), HasSubstr("blank rows in a row"));
}

TEST_F(Damage, ACompressedFileMayExpandOnlySoFar) {
  const std::string frame = zstd_packed(std::string(16 * kMiB, 'x'));
  const auto decode = [&](uint64_t bytes) {
    std::string packed;
    for (uint64_t left = bytes / (16 * kMiB); left > 0; --left) packed += frame;
    const InputFile file(folder_.write("a.zst", packed));
    open_text(file)->skip(bytes);
  };
  decode(kFreeExpansion);
  EXPECT_THAT(bad_input_message([&] { decode(100 * kGiB); }), HasSubstr("a.zst decompresses to more than the limit"));
}

}  // namespace
}  // namespace cistern::data
