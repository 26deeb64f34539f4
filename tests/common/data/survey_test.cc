#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "common/data/survey/first_job.h"
#include "common/data/survey/profile_text.h"
#include "tests/common/data/examples.h"
#include "tests/support/support.h"

namespace cistern::data {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

class Report : public ::testing::Test {
 protected:
  std::vector<Split> splits(const std::string& name, const std::string& text) {
    return plan_data(config_, {folder_.write(name, text)}, {.batch_size = 1000}).splits;
  }

  DataFolder folder_;
  DataConfig config_ = config_of({"x"}, {"user", "friend", "tags"});
};

TEST_F(Report, SmallDataIsCountedExactly) {
  config_.sparse[1].table = 0;
  config_.sparse[2].table = 1;
  const std::string header = "label,x,user,friend,tags\n";
  Profiler profiler(config_);
  const Profile train =
      profiler.read_training(splits("a.csv", header + "1,0,a,b,p|q\n0,,a,c,\n0,-4,,c,p\n0,0,a,c,p\n"));
  const Profile eval = profiler.read_evaluation(splits("b.csv", header + "1,1,b,z,p|r|r\n1,1,y,z,s\n"));
  EXPECT_EQ(train.rows, 4);
  EXPECT_THAT(train.dense[0], FieldsAre(FieldsAre(2, true), 1, -4, -4, 0));
  EXPECT_THAT(train.sparse[2], FieldsAre(FieldsAre(2, true), 1, 4, FieldsAre(0, true)));
  EXPECT_THAT(profiler.table_rows(), ElementsAre(3, 2));
  // The user b is trained as a friend, in the same table.
  EXPECT_THAT(eval.sparse[0].unseen, FieldsAre(1, true));
  EXPECT_THAT(describe("training", config_, train, true), HasSubstr("'label': 1 positive (25.0%), 3 negative"));
  EXPECT_THAT(describe("evaluation", config_, eval, false),
              AllOf(::testing::ContainsRegex("tags +sparse +3 +0 +75.0%  2.0 ids a row"),
                    HasSubstr("'label' is the same in every row"), HasSubstr("'friend' shares hardly any id")));
}

TEST_F(Report, LargeDataIsEstimatedClosely) {
  config_ = config_of({}, {"user"});
  Random random(1);
  std::set<Key> trained;
  uint64_t unseen = 0;
  const auto write = [&](bool is_training) {
    std::string text = "label,user\n";
    for (int row = 0; row < 400'000; ++row) {
      const Key user = row % 3 == 0 ? random.below(3) : random.below(600'000);
      if (is_training) trained.insert(user);
      if (!is_training && !trained.contains(user)) ++unseen;
      text += fmt::format("1,{}\n", user);
    }
    return splits(is_training ? "a.csv" : "b.csv", text);
  };
  Profiler profiler(config_);
  const Distinct distinct = profiler.read_training(write(true)).sparse[0].distinct;
  const Distinct estimate = profiler.read_evaluation(write(false)).sparse[0].unseen;
  EXPECT_FALSE(distinct.is_exact || estimate.is_exact);
  EXPECT_NEAR(distinct.count, trained.size(), 0.02 * trained.size());
  EXPECT_NEAR(estimate.count, unseen, 0.02 * unseen);
}

class Init : public ::testing::Test {
 protected:
  /// The data settings of the job for this text, once they have read all of its `rows`.
  DataConfig guess(const std::string& text, size_t rows, const std::vector<std::string>& labels = {}) {
    job_ = write_first_job({.train = {folder_.write("data.csv", text)}, .labels = labels});
    DataConfig data = parse_job(job_.text, "job.yaml").data;
    EXPECT_EQ(read_all(data, data.train.at(0)).size(), rows) << job_.text;
    return data;
  }

  DataFolder folder_;
  FirstJob job_;
};

TEST_F(Init, ASpreadsheetGetsItsRoles) {
  std::string text = "Sales in May;;;;;;;;\r\n\r\nNo;Price;userId;zip code;\"a: #b\";tags;note;nothing;Verdict\r\n";
  for (int row = 1; row <= 200; ++row) {
    text += fmt::format("{};{},5;{};0{};{};a|{};text {};;{}\r\n", row, row % 9, row % 20, row % 7, row % 30, row % 4,
                        row, row % 5 == 0 ? "bad" : "good");
  }
  const DataConfig data = guess(text, 200);
  EXPECT_THAT(data.labels, ElementsAre(LabelColumn{"Verdict", LabelKind::kBinary, {"good", "bad"}}));
  EXPECT_THAT(data.dense, ElementsAre("Price", "a: #b"));
  EXPECT_EQ(data.sparse, config_of({}, {"userId", "zip code", "tags"}).sparse);
  EXPECT_THAT(job_.text, AllOf(HasSubstr("'No', since it numbers the rows"), HasSubstr("'nothing', since it is empty"),
                               HasSubstr("'note', since nearly every row")));
  EXPECT_THAT(job_.doubts, ElementsAre(HasSubstr("'Verdict' is taken as the label"), HasSubstr("'bad' is taken as")));
  EXPECT_THAT(guess(text, 200, {"price"}).labels, ElementsAre(LabelColumn{"Price", LabelKind::kRegression}));
}

TEST_F(Init, AFileWithoutAHeaderGetsNames) {
  const DataConfig data = guess("0\t1.5\tab\t1\n1\t\tcd\t0\n0\t7\tab\t1\n", 3);
  EXPECT_THAT(data.columns, ElementsAre("column_1", "column_2", "column_3", "column_4"));
  EXPECT_EQ(data.labels.at(0).name, "column_1");
  EXPECT_THAT(data.dense, ElementsAre("column_2", "column_4"));
}

TEST_F(Init, WhatCannotBeGuessedIsSaid) {
  const std::string path = folder_.write("a.csv", "a,b\n1.5,x\n2.5,y\n3.5,z\n4\n");
  EXPECT_THAT(write_first_job({.train = {path}}).doubts,
              ElementsAre(HasSubstr("no column looks like a label"), HasSubstr("1 of these rows are damaged")));
  EXPECT_THAT(testing::bad_input_message([&] { write_first_job({.train = {path}, .labels = {"aa"}}); }),
              HasSubstr("the nearest is 'a'"));
  EXPECT_THAT(testing::bad_input_message([&] { write_first_job({.train = {folder_.write("b.csv", "")}}); }),
              HasSubstr("no row of data"));
}

TEST_F(Init, RowNumbersAreLeftOutInAnyOrder) {
  std::string text = "label,row,views\n";
  for (int row = 0; row < 200; ++row) text += fmt::format("{},{},{}\n", row % 2, row * 37 % 211, row * row);
  EXPECT_THAT(guess(text, 200).dense, ElementsAre("views"));
  EXPECT_THAT(job_.text, HasSubstr("'row', since it numbers the rows"));
}

TEST_F(Init, ALabelThatWillNotTrainAsItStandsIsSaid) {
  const std::string path = folder_.write("a.csv", "sold,price,stars,cut\n1,4500,4,a\n,320,5,b\n0,900,1,c\n");
  const auto doubts = [&](const char* label) { return write_first_job({.train = {path}, .labels = {label}}).doubts; };
  EXPECT_THAT(doubts("sold"), ElementsAre(HasSubstr("'sold' is missing in 1 of these rows")));
  EXPECT_THAT(doubts("price"), ElementsAre(HasSubstr("scale them to about 1")));
  EXPECT_THAT(doubts("cut"), ElementsAre(HasSubstr("a 0/1 column for each class")));
  EXPECT_THAT(doubts("stars"), ElementsAre());
}

TEST_F(Init, FormattedAmountsDoNotPassForIds) {
  for (const char* amount : {"$5", "(2.25)", "2.25-", "12%", "1,234.5", "1.234,5", "1 234,5", "5 €"}) {
    EXPECT_THAT(guess(fmt::format("label;price;day\n1;{};2024-01-02\n0;3;1 2\n", amount), 2).sparse,
                ElementsAre(SparseColumn{"day"}));
    EXPECT_THAT(job_.doubts, ElementsAre(HasSubstr("'price' is left out, since its numbers have"))) << amount;
  }
}

TEST_F(Init, CommentsKeepAllTextThatYamlAllows) {
  const auto shown = [&](const std::string& name) {
    guess("label,price," + name + "\n1,1.5,\n0,2.5,\n", 2);
    return job_.text;
  };
  EXPECT_THAT(shown("größe 価格 🙂"), HasSubstr("Left out: 'größe 価格 🙂'"));
  for (const std::string unsafe : {"\u0085", "\u2028", "\uffff", "\xc0\x8a", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_THAT(shown("a" + unsafe + "z"), HasSubstr("Left out: 'a" + std::string(unsafe.size(), '?') + "z'"));
  }
}

TEST_F(Init, AnyColumnNameSurvivesTheJobFile) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    std::string name = "x";
    for (uint64_t left = random.below(8); left > 0; --left) name += "#:'\\\n\t{}[]&*!%-, ~"[random.below(18)];
    name += "é";
    const std::string text = fmt::format("label,\"{}\"\n1,a|b\n0,\"c\n# d\"\n", name);
    EXPECT_THAT(guess(text, 2).sparse, ElementsAre(SparseColumn{name, "|"}));
  }
}

}  // namespace
}  // namespace cistern::data
