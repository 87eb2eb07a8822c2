#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/graph.h"
#include "reference/array.h"

namespace plumb::reference {

struct Deferred;

/// A tensor, a sequence of tensors, or nothing.
struct Value {
  /// An integer is stored in its declared type. A float is stored in any float type that holds it
  /// exactly, so that weights are widened only while they are in use.
  Tensor tensor;
  DType type = DType::F32;  ///< As the model declares it.
  std::shared_ptr<const std::vector<Value>> items;
  /// False for floats computed from nothing but integers and small constants.
  bool from_data = true;
  /// In place of `tensor`, for attention scores: see ScoreBlocks. No operator is given one.
  std::shared_ptr<const Deferred> deferred;

  bool defined() const { return tensor.defined() || items; }
  /// Floats as float64, the rest as stored.
  Tensor widened() const { return is_float(type) ? tensor.to(DType::F64) : tensor; }
};
using Values = std::vector<Value>;

/// A value of the declared type `type`. Integers wrap to it; floats are not rounded.
Value make_value(const Tensor& tensor, DType type);

/// One evaluation of one node: its operands, its attributes, and the results that it gives.
class Call {
 public:
  using RunGraph = std::function<Values(const model::Graph&, Values)>;

  Call(const model::Node& node, Values inputs, int threads, RunGraph run_graph)
      : node(node),
        threads(threads),
        inputs_(std::move(inputs)),
        run_graph_(std::move(run_graph)) {}

  const model::Node& node;
  const int threads;
  uint64_t random_key = 0;  ///< That of the node's graph: see model/random.h.

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node.outputs.size()); }
  const Values& inputs() const { return inputs_; }
  bool has(int input) const { return input < input_count() && inputs_[input].defined(); }
  const Value& value(int input) const;
  DType type(int input = 0) const { return value(input).type; }

  /// As it is stored, for operators that only move elements.
  const Tensor& stored(int input) const;
  const Shape& shape(int input) const { return stored(input).shape(); }
  int rank(int input) const { return stored(input).rank(); }
  Tensor real(int input) const { return stored(input).to(DType::F64); }
  /// Undefined if the input is left out.
  Tensor optional_real(int input) const { return has(input) ? real(input) : Tensor(); }
  /// Floats as float64 and the rest as int64, to which uint64 wraps.
  Tensor wide(int input) const;
  Ints ints(int input) const;
  /// Of an input with one element.
  int64_t integer(int input) const;
  double number(int input) const;

  int64_t int_attribute(std::string_view name) const;
  int64_t int_attribute(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return int_attribute(name, fallback) != 0;
  }
  double real_attribute(std::string_view name, float fallback) const;
  Ints ints_attribute(std::string_view name, const Ints& fallback = {}) const;
  /// The attribute, which must be one of `choices`; the first is its default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  /// An attribute that holds a TensorProto.DataType.
  DType type_attribute(std::string_view name, DType fallback) const;
  /// The attribute "axis", wrapped to the rank of the first input.
  int axis(int64_t fallback) const { return wrap_axis(int_attribute("axis", fallback), rank(0)); }
  /// A list that older opsets give as an attribute and newer ones as an input.
  Ints list(std::string_view attribute, int input, const Ints& fallback = {}) const;

  const model::Graph& graph(std::string_view attribute) const;
  Values run(const model::Graph& graph, Values arguments) const {
    return run_graph_(graph, std::move(arguments));
  }

  /// Gives the next result; by default it is declared as the first input is.
  void give(const Tensor& tensor) { give(tensor, type(0)); }
  void give(const Tensor& tensor, DType type) { results_.push_back(make_value(tensor, type)); }
  void give(Value value) { results_.push_back(std::move(value)); }
  Values take_results() { return std::move(results_); }

 private:
  Values inputs_;
  RunGraph run_graph_;
  Values results_;
};

using Operator = std::function<void(Call&)>;
using Operators = std::map<std::string, Operator, std::less<>>;

}  // namespace plumb::reference
