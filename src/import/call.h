#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/fail.h"
#include "import/expr.h"
#include "model/graph.h"

namespace plumb::import {

/// An ONNX sequence: a list whose length is known now, or else one tensor that holds the items
/// along its first axis.
struct Sequence {
  Exprs items;
  Expr stacked;
  /// In place of both, for items that a loop made with different extents along `axis`: all of them
  /// joined along it, which is moved to the front, and each one's extent.
  Expr joined;
  Expr extents;
  int axis = 0;
};

/// What an ONNX name stands for: a tensor, a sequence, or neither for an empty optional.
struct Operand {
  Operand() = default;
  Operand(Expr value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  Operand(Sequence value)                 // NOLINT(google-explicit-constructor)
      : sequence(std::make_shared<const Sequence>(std::move(value))) {}

  /// Throws ModelError if it is something else.
  Expr as_tensor() const;
  /// With `items` or `stacked`, for which joined items must have one shape.
  Sequence as_sequence() const;

  Expr tensor;
  std::shared_ptr<const Sequence> sequence;
};
using Operands = std::vector<Operand>;
using NamedOperands = std::vector<std::pair<std::string, Operand>>;

/// An error that already names its node.
template <class Base>
class Located : public Base {
 public:
  using Base::Base;
};

/// The names of one ONNX graph, inside those of the graphs around it.
class Scope {
 public:
  Scope(Emitter& emitter, const model::Graph& graph, Scope* outer, const Monitor& monitor)
      : emitter_(emitter), graph_(graph), outer_(outer), monitor_(monitor) {}

  Emitter& emitter() const { return emitter_; }
  const Operand& find(const std::string& name);

  /// Imports the graph's nodes, and gives its outputs.
  Operands run(const NamedOperands& inputs);
  /// `trip` counts the runs of a body from 0, as an I64 scalar, so that each draws afresh.
  Operands run_subgraph(const model::Graph& graph, const Operands& inputs, Expr trip = {});

  /// The U64 scalar from which this graph's random nodes draw: see model/random.h.
  Expr random_key() const;

 private:
  const Operand& bind(const std::string& name, const Operand& operand);
  void import_node(const model::Node& node);

  Emitter& emitter_;
  const model::Graph& graph_;
  Scope* outer_;
  const Monitor& monitor_;
  std::unordered_map<std::string, Operand> names_;
  Expr trip_;
};

/// One node being imported: its operands and attributes.
class Call {
 public:
  Call(Scope& scope, const model::Node& node);
  Call(Scope& scope, const model::Node& node, Operands operands)
      : scope_(scope), node_(node), operands_(std::move(operands)) {}

  Scope& scope() const { return scope_; }
  Emitter& emitter() const { return scope_.emitter(); }
  const model::Node& node() const { return node_; }
  int opset() const { return node_.opset; }

  const Operands& operands() const { return operands_; }
  const Operand& operand(size_t index) const;
  Expr input(size_t index) const { return operand(index).as_tensor(); }
  /// None if it is left out.
  Expr optional(size_t index) const { return node_.has_input(index) ? input(index) : Expr(); }
  Exprs inputs() const;
  bool wants(size_t output) const { return node_.has_output(output); }

  bool has(std::string_view name) const { return node_.has(name); }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  /// Throws ModelError unless it is from 1 to kMaxExtent.
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, float fallback) const;
  Shape integers(std::string_view name, Shape fallback = {}) const;
  /// One of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  const model::Graph& graph(std::string_view name) const;
  int axis(int rank, int64_t fallback, std::string_view name = "axis") const;

  /// A list that is an attribute in old opsets, and the input at `index` from opset `since`.
  std::optional<Shape> fixed_list(std::string_view name, size_t index, int since) const;
  std::optional<Dims> size_list(std::string_view name, size_t index, int since) const;

 private:
  Scope& scope_;
  const model::Node& node_;
  Operands operands_;
};

/// Each in [0, rank), in the order given. Throws ModelError if one is repeated.
ir::Axes normalize_axes(const Shape& axes, int rank);

}  // namespace plumb::import
