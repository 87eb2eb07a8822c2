#include <gtest/gtest.h>

#include <iterator>
#include <sstream>

#include "import/import.h"

namespace plumb::import {
namespace {

using Attributes = decltype(model::Node::attributes);

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// A model whose output is that of its last node.
class Sketch {
 public:
  Sketch& input(const std::string& name, const std::string& dims, DType type = DType::F32) {
    std::vector<model::Dim> shape;
    for (const std::string& dim : words(dims))
      shape.push_back(std::isdigit(dim[0]) != 0 ? model::Dim{std::stoll(dim)}
                                                : model::Dim{-1, dim});
    model_.graph.inputs.push_back({name, type, shape});
    return *this;
  }
  Sketch& constant(const std::string& name, Tensor value) {
    model_.graph.initializers[name] = std::move(value);
    return *this;
  }
  Sketch& list(const std::string& name, const Shape& values) {
    return constant(name, Tensor({std::ssize(values)}, values));
  }
  Sketch& node(const std::string& op, const std::string& inputs, const std::string& output,
               Attributes attributes = {}) {
    const auto id = static_cast<model::NodeId>(model_.graph.nodes.size());
    model_.graph.nodes.push_back({.name = output,
                                  .op_type = op,
                                  .inputs = words(inputs),
                                  .outputs = {output},
                                  .attributes = std::move(attributes),
                                  .opset = 18,
                                  .id = id,
                                  .label = output});
    model_.graph.outputs = {{output}};
    return *this;
  }

  Module import(const Request& request = {}) const {
    Module module = import_model(model_, request);
    ir::verify(*module.graph);
    for (const Signature::Guard& guard : module.signature.guards)
      EXPECT_TRUE(guard.condition.holds(module.signature.typical)) << guard.reason;
    return module;
  }
  Module import_for(const Shapes& shapes, const Tensors& values = {}) const {
    const Example example{shapes, [&](const std::string& name) { return values.at(name); }};
    return import({.example = &example});
  }

 private:
  model::Model model_;
};

const Dims& input_dims(const Module& module, int index) {
  return module.signature.inputs[index].type.dims;
}
const Dims& output_dims(const Module& module) { return module.graph->results()[0]->dims(); }

std::string operators(const Module& module) {
  std::string names;
  for (const ir::Node& node : module.graph->nodes())
    if (!node.is<ir::Parameter>()) names += (names.empty() ? "" : " ") + ir::name_of(node.op);
  return names;
}

const Attributes kFirstAxis{{"axis", int64_t{0}}};

TEST(Import, ShapeArithmeticLeavesNoNodes) {
  const Module module = Sketch()
                            .input("x", "batch tokens 12")
                            .list("rest", {3, -1})
                            .node("Shape", "x", "lead", {{"end", int64_t{2}}})
                            .node("Concat", "lead rest", "shape", kFirstAxis)
                            .node("Reshape", "x shape", "y")
                            .import();
  EXPECT_EQ(operators(module), "reshape");
  EXPECT_EQ(to_string(output_dims(module)), "[batch, tokens, 3, 4]");
}

TEST(Import, AScaleFromAStaticSizeIsALiteral) {
  const Module module = Sketch()
                            .input("x", "batch 64")
                            .node("Shape", "x", "depth", {{"start", int64_t{1}}})
                            .node("CastLike", "depth x", "real")
                            .node("Sqrt", "real", "root")
                            .node("Div", "x root", "y")
                            .import();
  EXPECT_EQ(operators(module), "literal div");
  EXPECT_EQ(module.graph->results()[0]->producer->inputs[1]->constant()->splat(), 8);
}

TEST(Import, ExactFloatArithmeticOnSizesStaysPlain) {
  const Module module = Sketch()
                            .input("x", "n")
                            .constant("three", Tensor::scalar(3.0F))
                            .node("Shape", "x", "n")
                            .node("CastLike", "n x", "real")
                            .node("Div", "real three", "third")
                            .node("Ceil", "third", "whole")
                            .node("CastLike", "whole n", "size")
                            .node("ConstantOfShape", "size", "y")
                            .import();
  EXPECT_EQ(output_dims(module)[0], ceil_div(input_dims(module, 0)[0], 3));
}

TEST(Import, InexactFloatArithmeticOnSizesRoundsAsFloat32Does) {
  const Module module = Sketch()
                            .input("x", "n")
                            .constant("scale", Tensor::scalar(0.7F))
                            .node("Shape", "x", "n")
                            .node("CastLike", "n x", "real")
                            .node("Mul", "real scale", "scaled")
                            .node("CastLike", "scaled n", "size")
                            .node("ConstantOfShape", "size", "y")
                            .import();
  // In float64, 10 * 0.7F is 6.99999988.
  EXPECT_EQ(output_dims(module)[0].evaluate({10}), 7);
  EXPECT_EQ(output_dims(module)[0].evaluate({11}), 7);
}

TEST(Import, SizesThatMustAgreeBecomeOneSymbolUnlessTheExampleBroadcasts) {
  Sketch sum;
  sum.input("a", "m 3").input("b", "n 3").node("Add", "a b", "y");
  const Module guessed = sum.import();
  EXPECT_EQ(input_dims(guessed, 0), input_dims(guessed, 1));
  EXPECT_TRUE(guessed.signature.guards.empty());
  EXPECT_EQ(to_string(input_dims(sum.import_for({{"a", {1, 3}}, {"b", {5, 3}}}), 0)), "[1, 3]");
  EXPECT_THROW(sum.import_for({{"a", {2, 3}}, {"b", {5, 3}}}), InputError);
}

TEST(Import, ASharedNameIsOnlyAGuessThatSizesAreEqual) {
  const Module module = Sketch()
                            .input("a", "n")
                            .input("b", "n")
                            .node("Concat", "a b", "y", kFirstAxis)
                            .import_for({{"a", {2}}, {"b", {5}}});
  EXPECT_EQ(evaluate(output_dims(module), module.signature.typical), Shape{7});
}

TEST(Import, AMaskOverPastAndNewTokensIsTheirSum) {
  const Module module = Sketch()
                            .input("new", "tokens")
                            .input("mask", "total")
                            .input("old", "past")
                            .node("Concat", "old new", "all", kFirstAxis)
                            .node("Mul", "all mask", "y")
                            .import();
  EXPECT_EQ(input_dims(module, 1)[0], input_dims(module, 0)[0] + input_dims(module, 2)[0]);
}

TEST(Import, APositionTableBoundsTheSequence) {
  const Module module = Sketch()
                            .input("x", "tokens")
                            .constant("table", Tensor(DType::F32, {77}))
                            .list("zero", {0})
                            .node("Shape", "x", "end")
                            .node("Slice", "table zero end", "positions")
                            .node("Add", "x positions", "y")
                            .import();
  EXPECT_EQ(input_dims(module, 0)[0].bounds().hi, 77);
}

TEST(Import, ASkipConnectionMakesTheSizeAMultipleOfTheStride) {
  const Module module =
      Sketch()
          .input("x", "1 1 width")
          .list("twice", {1, 1, 4})
          .node("MaxPool", "x", "small", {{"kernel_shape", Shape{4}}, {"strides", Shape{4}}})
          .node("Tile", "small twice", "large")
          .node("Add", "x large", "y")
          .import();
  EXPECT_EQ(operators(module), "pool_max remap add");
  ASSERT_EQ(module.signature.guards.size(), 1);
  EXPECT_TRUE(module.signature.guards[0].condition.holds({12}));
  EXPECT_FALSE(module.signature.guards[0].condition.holds({14}));
}

TEST(Import, TypicalSizesAreFoundForAFixedNumberOfPatches) {
  const Module module = Sketch()
                            .input("x", "1 1 height width")
                            .list("flat", {36})
                            .node("MaxPool", "x", "patches",
                                  {{"kernel_shape", Shape{16, 16}}, {"strides", Shape{16, 16}}})
                            .node("Reshape", "patches flat", "y")
                            .import();
  EXPECT_EQ(evaluate(input_dims(module, 0), module.signature.typical), (Shape{1, 1, 96, 96}));
}

TEST(Import, AnIntegerInputThatGivesSizesBindsSymbols) {
  const Module module =
      Sketch().input("shape", "2", DType::I64).node("ConstantOfShape", "shape", "y").import();
  EXPECT_EQ(module.signature.inputs[0].elements, output_dims(module));
  EXPECT_EQ(operators(module), "literal broadcast");
}

TEST(Import, AxesThatAreAnInputNeedAnExample) {
  Sketch sum;
  sum.input("x", "2 3").input("axes", "1", DType::I64).node("ReduceSum", "x axes", "y");
  EXPECT_THROW(sum.import(), NeedsExample);
  const Module module =
      sum.import_for({{"x", {2, 3}}, {"axes", {1}}}, {{"axes", Tensor({1}, Shape{1})}});
  EXPECT_EQ(to_string(output_dims(module)), "[2, 1]");
  EXPECT_TRUE(module.signature.inputs[1].fixed.defined());
}

TEST(Import, AProfileGivesBoundsAndTypicalSizes) {
  Sketch relu;
  relu.input("x", "batch 3").node("Relu", "x", "y");
  const Module module = relu.import({{{"x", {2, 3}}}, {{"x", {4, 3}}}, {{"x", {8, 3}}}});
  EXPECT_EQ(input_dims(module, 0)[0].bounds(), (Bounds{2, 8}));
  EXPECT_EQ(module.signature.typical, Bindings{4});
  EXPECT_THROW(relu.import({.min_shapes = {{"x", {9, 3}}}, .max_shapes = {{"x", {8, 3}}}}),
               UsageError);
  EXPECT_THROW(relu.import({.opt_shapes = {{"x", {4, 5}}}}), UsageError);
  EXPECT_THROW(relu.import({.opt_shapes = {{"z", {4, 3}}}}), UsageError);
}

TEST(Import, EveryPieceOfANodeCarriesItsSourceAndTheLastItsName) {
  const Module module =
      Sketch().input("x", "2 3").node("Relu", "x", "r").node("Softsign", "r", "y").import();
  for (const ir::Node& node : module.graph->nodes()) {
    if (node.is<ir::Parameter>()) continue;
    EXPECT_EQ(node.sources, ir::Sources{ir::name_of(node.op) == "relu" ? 0 : 1});
  }
  EXPECT_EQ(module.graph->parameters()[0]->names, words("x"));
  EXPECT_EQ(module.graph->results()[0]->names, words("y"));
}

}  // namespace
}  // namespace plumb::import
