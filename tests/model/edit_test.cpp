#include "model/edit.h"

#include <gtest/gtest.h>

#include "model/serialize.h"
#include "plumb/error.h"

namespace plumb::model {
namespace {

using Names = std::vector<std::string>;

Node node(std::string op, Names inputs, Names outputs, std::string name = "") {
  return {std::move(name), std::move(op), "", std::move(inputs), std::move(outputs)};
}

Names labels(const Model& model) {
  Names result;
  for (const Node* each : all_nodes(model)) result.push_back(each->label);
  return result;
}

Names names(const std::vector<ValueInfo>& values) {
  Names result;
  for (const ValueInfo& value : values) result.push_back(value.name);
  return result;
}

/// y = If(c) { a + w } else { b }, where (a, b) = Split(Neg(x)); given out of order.
Model example() {
  Node branch = node("If", {"c"}, {"y"}, "twice");
  branch.attributes["then_branch"] = std::make_shared<const Graph>(
      Graph{.nodes = {node("Add", {"a", "w"}, {"sum"}, "twice")}, .outputs = {{"sum"}}});
  branch.attributes["else_branch"] = std::make_shared<const Graph>(Graph{.outputs = {{"b"}}});
  Model model{.opsets = {{"", 17}}};
  model.graph = {
      .nodes = {branch, node("Split", {"n"}, {"a", "b"}, "split"), node("Neg", {"x"}, {"n"})},
      .inputs = {declare("x", DType::F32, {1024}), declare("c", DType::Bool, {})},
      .outputs = {{"y"}},
      .initializers = {{"w", Tensor({512}, std::vector<float>(512, 3))}}};
  finalize(model);
  return model;
}

TEST(Finalize, SortsNodesAndLabelsThoseWithoutAUniqueName) {
  EXPECT_EQ(labels(example()), (Names{"Neg#0", "split", "If#2", "Add#3"}));
}

TEST(Finalize, AMadeUpLabelNeverTakesANodesName) {
  Model model{.opsets = {{"", 17}}};
  model.graph = {.nodes = {node("Neg", {"x"}, {"a"}), node("Neg", {"a"}, {"y"}, "Neg#0")},
                 .inputs = {declare("x", DType::F32, {})},
                 .outputs = {{"y"}}};
  finalize(model);
  EXPECT_EQ(labels(model), (Names{"Neg#0_", "Neg#0"}));
}

TEST(NamesRead, IncludeWhatSubgraphsTakeFromOutside) {
  EXPECT_EQ(names_read(example().graph.nodes.back()), (Names{"c", "b", "a", "w"}));
}

TEST(Extract, KeepsOnlyWhatTheOutputsNeed) {
  const Model part = extract(
      example(), {declare("n", DType::F32, {1024}), declare("y", DType::F32, {512})}, {"a"});
  EXPECT_EQ(labels(part), Names{"split"});
  EXPECT_EQ(names(part.graph.inputs), Names{"n"});
  EXPECT_TRUE(part.graph.initializers.empty());
}

TEST(Extract, CanCutOneOutputOfANodeThatIsStillNeeded) {
  const Model part = extract(example(), {declare("a", DType::F32, {512})}, {"y"});
  EXPECT_EQ(labels(part), labels(example()));
  EXPECT_EQ(names(part.graph.inputs), (Names{"a", "x", "c"}));
  EXPECT_NE(part.graph.nodes[1].outputs[0], "a");
}

TEST(Extract, RefusesAnUnknownName) {
  EXPECT_THROW(extract(example(), {}, {"nothing"}), UsageError);
}

TEST(Serialize, KeepsLabelsOpsetsAndPlacedWeights) {
  Model model = extract(example(), {declare("n", DType::F32, {1024})}, {"y"});
  model.graph.nodes[0].opset = 13;
  std::string proto, weights(64, '\0');
  write_graph(
      model, [&](std::string_view bytes) { proto += bytes; },
      [&](const Tensor& tensor) {
        const uint64_t offset = weights.size();
        weights.append(static_cast<const char*>(tensor.data()), tensor.byte_count());
        return offset;
      });
  EXPECT_LT(proto.size(), 1024);
  const Bytes stored = Bytes::adopt(weights);
  const Model again = read_graph(Bytes::adopt(proto), stored, "engine");
  EXPECT_EQ(labels(again), (Names{"split", "If#2", "Add#3"}));
  EXPECT_EQ(again.graph.nodes[0].opset, 13);
  EXPECT_EQ(again.graph.nodes[1].opset, 17);
  EXPECT_EQ(again.graph.initializers.at("w").data(), stored.span.data() + 64);
}

}  // namespace
}  // namespace plumb::model
