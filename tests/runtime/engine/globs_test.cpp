#include "runtime/engine/globs.h"

#include <gtest/gtest.h>

namespace plumb::runtime {
namespace {

const std::vector<std::string> kLabels = {"/block.6/layer.0/Add",
                                          "/block.6/layer.1/Add",
                                          "/block.7/layer.0/Add",
                                          "/block.7/layer.1/Add",
                                          "/block.7/layer.1/wo/Mul",
                                          "/norm/Pow",
                                          "/norm/Sqrt"};

TEST(CoveringGlobs, StarTheNumbersThatBringNoOtherNode) {
  EXPECT_EQ(covering_globs(kLabels, {false, true, true, true, false, false, false}),
            (Globs{"/block.*/layer.1/Add", "/block.7/layer.0/Add"}));
}

TEST(CoveringGlobs, StarTheEndOfAWholeScope) {
  EXPECT_EQ(covering_globs(kLabels, {false, false, false, false, false, true, true}),
            Globs{"/norm/*"});
}

TEST(CoveringGlobs, TakeInAllowedNodesToBeFewer) {
  EXPECT_EQ(covering_globs(kLabels, {false, true, true, true, false, false, false},
                           {true, false, false, false, false, false, false}),
            Globs{"/block.*/layer.*/Add"});
}

TEST(CoveringGlobs, AreNoneForNoNode) {
  EXPECT_TRUE(covering_globs(kLabels, std::vector<bool>(kLabels.size())).empty());
}

}  // namespace
}  // namespace plumb::runtime
