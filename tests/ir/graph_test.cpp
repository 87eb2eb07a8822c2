#include <gtest/gtest.h>

#include <random>

#include "ir/builder.h"
#include "plumb/error.h"

namespace plumb::ir {
namespace {

const Size kBatch = Size::symbol(0, "batch");

Type f32(Dims dims) { return {DType::F32, std::move(dims)}; }

std::string refusal(const Op& op, const std::vector<Type>& operands) {
  try {
    infer(op, operands);
  } catch (const ModelError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Graph, PrintsOneLinePerNode) {
  Graph graph;
  Builder b(graph);
  Value* x = graph.add_parameter(f32({kBatch, 3, 224, 224}));
  Value* w = b.literal(Constant(Tensor(DType::F32, {64, 3, 7, 7})));
  graph.add_result(b.add(Conv{{{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}}, {x, w}));
  EXPECT_EQ(print(graph), R"(%0 = parameter : fp32[batch, 3, 224, 224]
%1 = literal {0} : fp32[64, 3, 7, 7]
%2 = conv(%0, %1) {strides=[2, 2], pads=[3, 3, 3, 3]} : fp32[batch, 64, 112, 112]
return %2
)");
}

TEST(Graph, ReplacingMovesUsesResultsAndNames) {
  Graph graph;
  Builder b(graph);
  Value* x = graph.add_parameter(f32({2}));
  Value* old = b.apply(ScalarOp::Abs, {x});
  old->names = {"t"};
  Node* square = b.apply(ScalarOp::Mul, {old, old})->producer;
  graph.add_result(old);
  graph.replace(old, x);
  graph.erase(old->producer);
  verify(graph);
  EXPECT_EQ(square->inputs, (std::vector{x, x}));
  EXPECT_EQ(graph.results(), std::vector{x});
  EXPECT_EQ(x->names, std::vector<std::string>{"t"});
}

TEST(Graph, KnowsItsOrderAfterAnyInsertions) {
  Graph graph;
  std::vector<Node*> nodes{Builder(graph).size(0)->producer};
  std::mt19937 random(1);
  for (int k = 0; k < 3000; ++k) {
    Node* before = k % 1000 < 400 ? nodes.back() : k % 1000 < 800 ? nodes[0] : nodes[random() % k];
    nodes.push_back(Builder(graph, before).size(0)->producer);
  }
  for (auto node = graph.nodes().begin(); std::next(node) != graph.nodes().end(); ++node)
    ASSERT_TRUE(graph.precedes(&*node, &*std::next(node)));
}

TEST(Graph, AUseBeforeItsDefinitionFailsVerification) {
  Graph graph;
  Value* late = Builder(graph).size(1);
  Builder(graph, late->producer).apply(ScalarOp::Neg, {late});
  EXPECT_THROW(verify(graph), InternalError);
}

TEST(ShapeRules, SayWhatWasFoundAndWhatWasExpected) {
  const Window window{{3}, {1}, {1}, {0}, {0}};
  EXPECT_EQ(refusal(Conv{window}, {f32({1, 4, 8}), f32({2, 3, 3})}),
            "the input, fp32[1, 4, 8], has 4 channels, but the weight, fp32[2, 3, 3], in 1 "
            "group(s) takes 3");
  EXPECT_EQ(refusal(Elementwise{ScalarOp::Add}, {f32({kBatch, 64}), f32({256})}),
            "shapes [batch, 64] and [256] do not broadcast");
}

TEST(ShapeRules, CheckEveryOperand) {
  const Type heads = f32({1, 4, 5, 8}), i32{DType::I32, {2}};
  const std::vector<std::pair<Op, std::vector<Type>>> wrong = {
      {Elementwise{ScalarOp::Add}, {f32({2}), i32}},
      {Elementwise{ScalarOp::Exp}, {i32}},
      {Elementwise{ScalarOp::Add}, {f32({kBatch}), f32({2})}},
      {Reduce{ReduceKind::Sum, {1}}, {i32}},
      {Reshape{{3}}, {i32}},
      {Transpose{{0, 0}}, {f32({2, 2})}},
      {Slice{{1}, {1}, {2}}, {i32}},
      {Concat{0}, {f32({1, 2}), f32({1, 3})}},
      {Pad{Pad::Mode::Edge, {1}, {0}}, {f32({0})}},
      {Gather{0}, {i32, f32({1})}},
      {MatMul{}, {f32({2, 3}), f32({2, 3})}},
      {Conv{{{3}, {0}, {1}, {0}, {0}}}, {f32({1, 3, 8}), f32({2, 3, 3})}},
      {Conv{{{2}, {1}, {1}, {0}, {0}}}, {f32({1, 3, 8}), f32({2, 3, 3})}},
      {Attention{}, {heads, f32({1, 3, 5, 8}), f32({1, 3, 5, 8})}},
      {Attention{}, {heads, heads, heads, f32({1, 1, 5, 4})}},
      {TopK{3}, {i32}},
  };
  for (const auto& [op, operands] : wrong)
    EXPECT_NE(refusal(op, operands), "accepted") << name_of(op);
}

}  // namespace
}  // namespace plumb::ir
