#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "import/knowledge.h"
#include "import/symbols.h"
#include "ir/builder.h"

namespace plumb::import {

class Emitter;

/// A value of the graph being built, or none.
class Expr {
 public:
  Expr() = default;
  Expr(Emitter& emitter, ir::Value* value) : emitter_(&emitter), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  Emitter& emitter() const { return *emitter_; }
  ir::Value* value() const { return value_; }
  const ir::Type& type() const { return value_->type; }
  DType dtype() const { return value_->dtype(); }
  const Dims& dims() const { return value_->dims(); }
  int rank() const { return value_->rank(); }
  Size count() const { return value_->count(); }
  /// A negative axis counts from the end. Throws ModelError if there is no such axis.
  const Size& dim(int64_t axis) const;
  /// The dimensions from `first` up to `last`.
  Dims dims(int first, int last) const;

 private:
  Emitter* emitter_ = nullptr;
  ir::Value* value_ = nullptr;
};
using Exprs = std::vector<Expr>;

/// The axis in [0, rank). Throws ModelError.
int normalize_axis(int64_t axis, int rank);

/// Abandons a pass, because the values of these inputs of the model must be known to the host.
struct NeedsValues {
  std::vector<int> inputs;
  bool as_constants = false;  ///< Symbols for them will not do.
};

/// The body of an If or a Loop, and the values that it takes from outside, which are its last
/// parameters.
struct Region {
  std::unique_ptr<ir::Graph> graph;
  Exprs captured;
};

/// Builds the graph of one pass over a model, and answers what operators ask about sizes.
class Emitter {
 public:
  Emitter(Symbols& symbols, ir::Graph& graph, std::set<std::string> overturned);

  Symbols& symbols() { return symbols_; }
  Knowledge& knowledge() { return knowledge_; }

  /// As Request has them.
  std::function<bool(const ir::Sources&)> fuses_recurrence;
  std::function<bool(const ir::Sources&)> specializes_branch;

  /// What the nodes and guards that follow are made for.
  struct Origin {
    ir::Sources sources;
    std::string description;
  };
  const Origin& origin() const { return origin_; }
  void set_origin(Origin origin) { origin_ = std::move(origin); }

  // ---- Nodes. They go into the innermost open region, which captures operands from outside.

  Exprs node(ir::Op op, const Exprs& operands,
             std::vector<std::unique_ptr<ir::Graph>> regions = {});
  Expr add(ir::Op op, const Exprs& operands) { return node(std::move(op), operands).front(); }
  Expr literal(const Tensor& values);
  /// A literal of the main graph, made for no source node.
  Expr weight(const Tensor& values);
  /// A float keeps `value` unrounded.
  Expr scalar(DType dtype, double value);
  /// An I64 scalar.
  Expr size(const Size& value);
  /// An I64 vector.
  Expr vector(const Dims& values);

  Expr parameter(ir::Type type);
  /// The main graph's last parameter, which is added when it is first asked for.
  Expr random_key();
  bool takes_random_key() const { return random_key_ != nullptr; }
  /// `body` declares its parameters, then builds its nodes, and gives its results.
  Region region(const std::function<Exprs()>& body);
  /// The innermost region's name for a value.
  Expr capture(Expr outer);
  /// Keeps a region that is of no use alive, since its values' addresses are still on record.
  void discard(Region region) { discarded_.push_back(std::move(region.graph)); }

  // ---- Sizes

  /// The model cannot run unless the condition holds. Throws ModelError if it is known not to.
  void require(const Condition& condition, std::string_view what);
  /// Throws ModelError unless a == b can hold.
  void require_equal(const Size& a, const Size& b, std::string_view what);
  /// The truth of a condition, which is guarded if need be; nothing if it depends on data.
  std::optional<bool> decide(const Condition& condition, std::optional<bool> likely = {});
  /// As decide, but one that depends on data is guessed to be as is likely, and then required.
  bool insist(const Condition& condition, bool likely);
  /// Whether every element of an integer tensor has this value. It is guessed that they do, and
  /// checked once as the model runs, however many nodes ask.
  bool insist_all_equal(Expr x, const Size& value);
  /// As Signature has them.
  const std::map<std::string, std::string>& guesses() const { return guesses_; }
  Size choose(const Condition& condition, const Size& yes, const Size& no,
              std::optional<bool> likely = {});
  /// The size, required not to be negative.
  Size extent(const Size& size, std::string_view what);
  /// The value of a size on which the graph's structure hangs. May throw NeedsExample.
  int64_t fixed(const Size& size, std::string_view what);

  // ---- The elements of small tensors

  /// Of an integer or Bool tensor, if they need nothing from the device or the caller.
  std::optional<Dims> peek(Expr x);
  /// Of a tensor of constants, in any type.
  std::optional<std::vector<double>> peek_numbers(Expr x);
  /// Of an integer or Bool tensor, read back from the device if there is no other way.
  Dims sizes(Expr x, std::string_view what);
  Size one_size(Expr x, std::string_view what);
  /// The values of a tensor that decides the graph's structure, if the inputs alone decide them.
  std::optional<Tensor> try_constant(Expr x);
  Tensor constant(Expr x, std::string_view what);
  Shape integers(Expr x, std::string_view what);
  /// What a one-element Bool tensor says, if the host knows.
  std::optional<Condition> condition(Expr x);
  /// If that tensor is an input of the model, has the host look at it in each call.
  void ask_for_flag(Expr x);
  /// A symbol for an I64 count that the device computes, and that is at most `limit`.
  Size read_count(Expr count, const Size& limit);

 private:
  struct Frame {
    ir::Graph* graph;
    Exprs captured;
    std::unordered_map<ir::Value*, ir::Value*> inner;  ///< By the value outside.
    std::unordered_map<ir::Value*, Dims> read;         ///< What has been read from the device.
    std::vector<std::pair<Condition, bool>> insisted;
    /// For insist_all_equal: a tensor, a value, and how many elements differ from it.
    std::vector<std::tuple<ir::Value*, Size, Size>> unequal_counts;
  };

  ir::Builder builder() { return ir::Builder(*frames_.back().graph, nullptr, origin_.sources); }
  Expr adopt(ir::Value* value);
  const Elements& elements(Expr x);
  void make_small(Expr x, std::string_view what);
  void ask_for_inputs(Expr x, bool as_constants);
  const Dims& read_back(ir::Value* value);
  void enforce(const Condition& condition, std::string_view what, const std::string& detail);

  Symbols& symbols_;
  Knowledge knowledge_;
  Origin origin_;
  std::set<std::string> overturned_;
  std::map<std::string, std::string> guesses_;
  std::map<std::string, int> guess_counts_;  ///< By node.
  std::vector<Frame> frames_;
  ir::Value* random_key_ = nullptr;
  std::unordered_map<ir::Value*, ir::Graph*> owners_;  ///< Of the values of regions.
  std::vector<std::unique_ptr<ir::Graph>> discarded_;
};

/// Adds nodes that give an integer or Bool tensor with these elements.
ir::Value* materialize(ir::Builder& builder, const Dims& elements, const ir::Type& type);

}  // namespace plumb::import
