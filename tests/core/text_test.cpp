#include "core/text.h"

#include <gtest/gtest.h>

namespace plumb {
namespace {

TEST(Text, GlobsMatchWholeNames) {
  EXPECT_TRUE(glob_match("/layer?/*/Conv*", "/layer1/a/b/Conv"));
  EXPECT_TRUE(glob_match("a[0]", "a[0]"));
  EXPECT_FALSE(glob_match("*Conv", "Conv_1"));
  EXPECT_FALSE(glob_match("?", ""));
}

TEST(Text, ControlsAndBrokenUtf8AreEscaped) {
  EXPECT_EQ(printable("é\t\x1b[m\xc2\x9b\xc0\x80\xe2\x82"),
            "é\t\\x1b[m\\xc2\\x9b\\xc0\\x80\\xe2\\x82");
}

TEST(Text, OnlyNearWordsAreSuggested) {
  const std::vector<std::string> names{"input_ids", "attention_mask", "x"};
  EXPECT_EQ(suggestion("Input_dis", names), "; did you mean 'input_ids'?");
  EXPECT_EQ(suggestion("pixels", names), "");
  EXPECT_EQ(suggestion("y", names), "");
}

}  // namespace
}  // namespace plumb
