#include <fstream>
#include <sstream>

#include "plumb/error.h"
#include "scene.h"

namespace plumb::rewrite::test {
namespace {

class Drive : public Scene {
 protected:
  /// n0 to n1, and n2 to n3.
  std::string two_scaled_products() {
    return optimized({op(Mul, matmul(input({2, 3}), weights({3, 3})), 2),
                      op(Mul, matmul(input({2, 3}), weights({3, 3})), 3)});
  }
};

TEST_F(Drive, RewritesAreNamedByRuleAndSourceNodes) {
  EXPECT_EQ(two_scaled_products(), "matmul(x0, c); matmul(x1, c)");
  ASSERT_EQ(log.size(), 2);
  EXPECT_EQ(log[0].id, "fold-scale@n0..n1");
  EXPECT_EQ(log[1].sources, (std::vector<std::string>{"n2", "n3"}));
  EXPECT_FALSE(log[1].exact);
}

TEST_F(Drive, AnIdOrANodeSwitchesOffOneRewriteAndRenamesNoOther) {
  for (const char* pattern : {"fold-scale@n0..n1", "n0", "n1", "*@n0*"}) {
    options.disable = {pattern};
    EXPECT_EQ(two_scaled_products(), "mul(matmul(x0, c), 2); matmul(x1, c)") << pattern;
    EXPECT_EQ(log.at(0).id, "fold-scale@n2..n3");
  }
}

TEST_F(Drive, ARuleCanBeSwitchedOffByNameOrWithFusion) {
  const char* untouched = "mul(matmul(x0, c), 2); mul(matmul(x1, c), 3)";
  options.disable = {"fold-*"};
  EXPECT_EQ(two_scaled_products(), untouched);
  options = {.fusion = false};
  EXPECT_EQ(two_scaled_products(), untouched);
}

TEST_F(Drive, NodesOfDifferentPrecisionsAreNotMerged) {
  options.node_precisions = {{"n*", Precision::FP16}, {"n1", Precision::FP32}};
  EXPECT_EQ(two_scaled_products(), "mul(matmul(x0, c), 2); matmul(x1, c)");
}

TEST(Journal, KnowsPinsAndWhichSwitchesMatched) {
  EXPECT_THROW(Journal({.node_precisions = {{"c"}}}, {"a", "b"}), UsageError);
  const Journal journal({.node_precisions = {{"a", Precision::FP16}, {"b", Precision::FP32}},
                         .disable = {"b", "fold-pad", "typo"}},
                        {"a", "b", "c"});
  EXPECT_EQ(journal.pinned({0, 1}), Precision::FP32);
  EXPECT_EQ(journal.pinned({2}), std::nullopt);
  EXPECT_EQ(journal.used_switches(), (std::set<std::string>{"b", "fold-pad"}));
}

TEST_F(Drive, ALongChainLeavesAJournalOfLinearSize) {
  tolerance = 1e-9;
  Value* y = input({2});
  for (int k = 0; k < 1000; ++k) y = op(Add, y, 1);
  optimized({y});
  EXPECT_LT(last->nodes().size(), 40);
  for (const RewriteInfo& entry : log) EXPECT_LE(entry.sources.size(), 64);
}

TEST_F(Drive, RegionsAreOptimisedAndEffectsKept) {
  const ir::Type type{DType::F32, {3}};
  std::vector<std::unique_ptr<ir::Graph>> branches;
  for (int k = 0; k < 2; ++k) {
    Builder b(*branches.emplace_back(std::make_unique<ir::Graph>()));
    b.graph().add_result(
        b.apply(Mul, {b.graph().add_parameter(type), b.scalar(DType::F32, k + 1)}));
  }
  Builder(*graph).node(ir::If{{type}}, {input({}, DType::Bool), input({3})}, std::move(branches));
  graph->add_result(graph->parameters()[1]);
  Journal journal(options, {});
  optimize(*graph, target, journal);
  EXPECT_EQ(ir::print(*graph), R"(%0 = parameter : bool[]
%1 = parameter : fp32[3]
%2 = if(%0, %1) : fp32[3]
  %0 = parameter : fp32[3]
  return %0
  %0 = parameter : fp32[3]
  %1 = literal {2} : fp32[]
  %2 = mul(%0, %1) : fp32[3]
  return %2
return %1
)");
}

TEST_F(Drive, ALoopsBodyGetsUnchangingConstantsButNotCarriedOnes) {
  const ir::Type type{DType::F32, {}};
  std::vector<std::unique_ptr<ir::Graph>> regions;
  ir::Graph& body = *regions.emplace_back(std::make_unique<ir::Graph>());
  body.add_parameter({DType::I64, {}});
  body.add_result(Builder(body).apply(Mul, {body.add_parameter(type), body.add_parameter(type)}));
  const ir::Loop loop{.trips = 3, .carried = 1, .results = {type}};
  Builder(*graph).node(loop, {number(2), op(Add, number(2), 3)}, std::move(regions));
  Journal journal(options, {"n0"});
  optimize(*graph, target, journal);
  ir::verify(*graph);
  EXPECT_EQ(shown(body.results()), "mul(x, 5)");
}

TEST(Rules, AreAllInTheManual) {
  std::stringstream page;
  page << std::ifstream(REWRITES_PAGE).rdbuf();
  for (const RuleInfo& rule : rules()) {
    const std::string row = "| `" + std::string(rule.name) + "` | " + (rule.exact ? "yes" : "no");
    EXPECT_NE(page.str().find(row), std::string::npos) << row;
  }
}

}  // namespace
}  // namespace plumb::rewrite::test
