#include "import/emitter.h"

#include <algorithm>

#include "core/fail.h"
#include "import/expr.h"

namespace plumb::import {

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail<ModelError>("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

const Size& Expr::dim(int64_t axis) const { return dims()[normalize_axis(axis, rank())]; }

Dims Expr::dims(int first, int last) const {
  if (first < 0 || first > last || last > rank())
    fail<ModelError>("an operand of shape {} has too few dimensions", to_string(dims()));
  return {dims().begin() + first, dims().begin() + last};
}

ir::Value* materialize(ir::Builder& builder, const Dims& elements, const ir::Type& type) {
  if (const auto values = static_shape(elements)) {
    const Tensor tensor(static_shape(type.dims).value(), *values);
    return builder.literal(ir::Constant(tensor.to(type.dtype)));
  }
  if (elements.size() == 1)
    return builder.cast(builder.add(ir::Iota{type.dims, elements[0]}, {}), type.dtype);
  const Size count = std::ssize(elements);
  const Size step = elements[1] - elements[0];
  const auto is_uneven = [&](const Size& a, const Size& b) { return b - a != step; };
  if (step.is_constant() && std::ranges::adjacent_find(elements, is_uneven) == elements.end()) {
    const ir::Iota evenly{{count}, elements[0] + step * Size::index(0, count)};
    return builder.cast(builder.reshape(builder.add(evenly, {}), type.dims), type.dtype);
  }
  std::vector<ir::Value*> parts;
  for (const Size& element : elements) parts.push_back(builder.add(ir::Iota{{1}, element}, {}));
  return builder.cast(builder.reshape(builder.concat(parts, 0), type.dims), type.dtype);
}

Emitter::Emitter(Symbols& symbols, ir::Graph& graph, std::set<std::string> overturned)
    : symbols_(symbols), overturned_(std::move(overturned)) {
  frames_.push_back({&graph});
}

// ---- Nodes

Expr Emitter::adopt(ir::Value* value) {
  if (frames_.size() > 1) owners_[value] = frames_.back().graph;
  return {*this, value};
}

Exprs Emitter::node(ir::Op op, const Exprs& operands,
                    std::vector<std::unique_ptr<ir::Graph>> regions) {
  std::vector<ir::Value*> inputs;
  for (const Expr operand : operands) inputs.push_back(capture(operand).value());
  const ir::Node* made = builder().node(std::move(op), std::move(inputs), std::move(regions));
  Exprs results;
  for (ir::Value* output : made->outputs) results.push_back(adopt(output));
  return results;
}

Expr Emitter::literal(const Tensor& values) { return add(ir::Literal{ir::Constant(values)}, {}); }

Expr Emitter::weight(const Tensor& values) {
  return {*this, ir::Builder(*frames_.front().graph).literal(ir::Constant(values))};
}

Expr Emitter::scalar(DType dtype, double value) {
  if (is_float(dtype)) return adopt(builder().scalar(dtype, value));
  return literal(Tensor::scalar(value).to(dtype));
}

Expr Emitter::size(const Size& value) {
  ir::Builder here = builder();
  return adopt(materialize(here, {value}, {DType::I64, {}}));
}

Expr Emitter::vector(const Dims& values) {
  ir::Builder here = builder();
  return adopt(materialize(here, values, {DType::I64, {static_cast<int64_t>(values.size())}}));
}

Expr Emitter::parameter(ir::Type type) {
  return adopt(frames_.back().graph->add_parameter(std::move(type)));
}

Expr Emitter::random_key() {
  if (random_key_ == nullptr) random_key_ = frames_.front().graph->add_parameter({DType::U64, {}});
  return {*this, random_key_};
}

Region Emitter::region(const std::function<Exprs()>& body) {
  Region region{std::make_unique<ir::Graph>()};
  frames_.push_back({region.graph.get()});
  try {
    for (const Expr result : body()) region.graph->add_result(capture(result).value());
  } catch (...) {
    frames_.pop_back();
    discard(std::move(region));
    throw;
  }
  region.captured = std::move(frames_.back().captured);
  frames_.pop_back();
  return region;
}

Expr Emitter::capture(Expr outer) {
  if (frames_.size() == 1) return outer;
  Frame& frame = frames_.back();
  const auto owner = owners_.find(outer.value());
  if (owner != owners_.end() && owner->second == frame.graph) return outer;
  ir::Value*& inner = frame.inner[outer.value()];
  if (inner != nullptr) return {*this, inner};
  if (const ir::Constant* constant = outer.value()->constant()) {
    inner = ir::Builder(*frame.graph).literal(*constant);
  } else {
    inner = frame.graph->add_parameter(outer.type());
    frame.captured.push_back(outer);
    knowledge_.alias(inner, outer.value());
  }
  return adopt(inner);
}

// ---- Sizes

// A region may never run, so what it needs is checked there and not asked of the inputs.
void Emitter::enforce(const Condition& condition, std::string_view what,
                      const std::string& detail) {
  const std::string reason = fmt::format("{}: {}", origin_.description, what);
  const bool at_run_time = frames_.size() > 1 || symbols_.depends_on_data(condition.expression);
  if (at_run_time && !symbols_.settled(condition)) {
    node(ir::Require{condition, reason}, {});
  } else if (!symbols_.assume(condition, reason)) {
    if (symbols_.guessed() && !condition.expression.is_constant()) symbols_.note_risky_guess();
    fail<ModelError>("{}{}", what, detail);
  }
}

void Emitter::require(const Condition& condition, std::string_view what) {
  if (provably(condition)) return;
  const bool plain = condition.expression.is_constant();
  enforce(condition, what, plain ? "" : fmt::format(" ({})", condition.str()));
}

void Emitter::require_equal(const Size& a, const Size& b, std::string_view what) {
  if (a != b)
    enforce(equal_to(a, b), what, fmt::format(" (found {}, expected {})", a.str(), b.str()));
}

std::optional<bool> Emitter::decide(const Condition& condition, std::optional<bool> likely) {
  if (symbols_.depends_on_data(condition.expression)) return condition.decided();
  return symbols_.decide(condition, likely, origin_.description);
}

bool Emitter::insist(const Condition& condition, bool likely) {
  if (const auto truth = decide(condition, likely)) return *truth;
  for (const auto& [earlier, guess] : frames_.back().insisted)
    if (earlier == condition) return guess;
  const std::string& node = origin_.description;
  const std::string name = fmt::format("{}#{}", node, guess_counts_[node]++);
  const bool guess = likely != overturned_.contains(name);
  const Condition wanted = guess ? condition : condition.negated();
  const std::string what =
      fmt::format("a size that depends on data must keep to {} in every iteration", wanted.str());
  guesses_[fmt::format("{}: {}", node, what)] = name;
  require(wanted, what);
  frames_.back().insisted.emplace_back(condition, guess);
  return guess;
}

bool Emitter::insist_all_equal(Expr x, const Size& value) {
  const auto is_value = [&](const Size& element) { return element == value; };
  if (const auto known = peek(x); known && std::ranges::all_of(*known, is_value)) return true;
  for (const auto& [tensor, other, count] : frames_.back().unequal_counts)
    if (tensor == x.value() && other == value) return insist(equal_to(count, 0), true);
  const Expr differs = cast(~equal(cast(flatten(x), DType::I64), size(value)), DType::I64);
  const Size count = read_count(reduce(ReduceKind::Sum, differs, {0}), x.count());
  frames_.back().unequal_counts.emplace_back(x.value(), value, count);
  return insist(equal_to(count, 0), true);
}

Size Emitter::choose(const Condition& condition, const Size& yes, const Size& no,
                     std::optional<bool> likely) {
  if (yes == no) return yes;
  if (const auto truth = decide(condition, likely)) return *truth ? yes : no;
  return no + indicator(condition) * (yes - no);
}

Size Emitter::extent(const Size& size, std::string_view what) {
  if (provably(at_least(size, 0))) return size;
  require(at_least(size, 0), fmt::format("{} must not be negative", what));
  return symbols_.settled(at_least(size, 0)) ? size : max(size, 0);
}

int64_t Emitter::fixed(const Size& size, std::string_view what) {
  if (size.is_constant()) return size.constant();
  if (symbols_.depends_on_data(size))
    fail<UnsupportedError>("{} must not depend on the data", what);
  const auto value = symbols_.example_value(size);
  if (!value) fail<NeedsExample>("{}: {} depends on the inputs", origin_.description, what);
  decide(equal_to(size, *value));
  return *value;
}

// ---- The elements of small tensors

const Elements& Emitter::elements(Expr x) {
  return knowledge_.elements(x.value(), [&](const Condition& condition, auto likely) {
    return decide(condition, likely);
  });
}

void Emitter::make_small(Expr x, std::string_view what) {
  if (Knowledge::is_small(*x.value())) return;
  for (const Size& dim : x.dims()) fixed(dim, fmt::format("the length of {}", what));
  if (symbols_.learned()) throw Restart{};
  fail<UnsupportedError>("{} has shape {}; it must have a fixed one, of at most {} elements", what,
                         to_string(x.dims()), Knowledge::kLargest);
}

// Does nothing unless the model's inputs alone decide the tensor.
void Emitter::ask_for_inputs(Expr x, bool as_constants) {
  const std::vector<ir::Value*>& parameters = frames_.front().graph->parameters();
  NeedsValues needs{{}, as_constants};
  for (ir::Value* source : knowledge_.unknown_sources(x.value())) {
    if (source == random_key_) return;
    const auto found = std::ranges::find(parameters, source);
    if (found == parameters.end() || !(as_constants || is_integer(source->dtype()))) return;
    needs.inputs.push_back(static_cast<int>(found - parameters.begin()));
  }
  if (!needs.inputs.empty()) throw std::move(needs);
}

std::optional<Dims> Emitter::peek(Expr x) {
  if (is_float(x.dtype()) || !Knowledge::is_small(*x.value())) return std::nullopt;
  Dims values;
  for (const Element& element : elements(x)) {
    if (!element.known()) return std::nullopt;
    values.push_back(element.value);
  }
  return values;
}

std::optional<std::vector<double>> Emitter::peek_numbers(Expr x) {
  if (!Knowledge::is_small(*x.value()) || !std::ranges::all_of(elements(x), &Element::constant))
    return std::nullopt;
  const Tensor wide = to_tensor(elements(x), x.dtype(), {x.count().constant()}).to(DType::F64);
  return std::vector(wide.values<double>().begin(), wide.values<double>().end());
}

const Dims& Emitter::read_back(ir::Value* value) {
  for (const Frame& frame : frames_)
    if (const auto found = frame.read.find(value); found != frame.read.end()) return found->second;
  // Slice's ends are often the largest integer, with which no arithmetic could be done.
  const Expr x = cast(Expr(*this, value), DType::I64);
  const Bounds bounds{value->dtype() == DType::Bool ? 0 : -kMaxExtent, kMaxExtent};
  Dims symbols;
  for (int64_t i = 0; i < x.count().constant(); ++i) symbols.push_back(symbols_.fresh(bounds, 1));
  node(ir::ReadSizes{symbols}, {flatten(clamp(x, size(bounds.lo), size(bounds.hi)))});
  return frames_.back().read[value] = std::move(symbols);
}

Dims Emitter::sizes(Expr x, std::string_view what) {
  if (is_float(x.dtype()))
    fail<ModelError>("{} must hold integers, not {}", what, to_string(x.dtype()));
  make_small(x, what);
  if (auto values = peek(x)) return std::move(*values);
  ask_for_inputs(x, false);
  Dims values;
  for (const Element& element : elements(x))
    values.push_back(element.known() ? element.value : read_back(element.origin)[element.position]);
  return values;
}

Size Emitter::one_size(Expr x, std::string_view what) {
  require_equal(x.count(), 1, fmt::format("{} must have one element", what));
  return sizes(x, what).front();
}

std::optional<Tensor> Emitter::try_constant(Expr x) {
  if (!Knowledge::is_small(*x.value())) return std::nullopt;
  if (std::ranges::all_of(elements(x), &Element::constant))
    return to_tensor(elements(x), x.dtype(), static_shape(x.dims()).value());
  ask_for_inputs(x, true);
  return std::nullopt;
}

Tensor Emitter::constant(Expr x, std::string_view what) {
  make_small(x, what);
  if (auto values = try_constant(x)) return std::move(*values);
  Elements values;
  for (const Element& element : elements(x)) {
    if (!element.known()) fail<UnsupportedError>("{} must not depend on the data", what);
    values.push_back({fixed(element.value, what)});
  }
  return to_tensor(values, x.dtype(), static_shape(x.dims()).value());
}

Shape Emitter::integers(Expr x, std::string_view what) {
  if (!is_integer(x.dtype()))
    fail<ModelError>("{} must hold integers, not {}", what, to_string(x.dtype()));
  const Tensor values = constant(x, what).to(DType::I64);
  return {values.values<int64_t>().begin(), values.values<int64_t>().end()};
}

std::optional<Condition> Emitter::condition(Expr x) {
  if (x.dtype() != DType::Bool)
    fail<ModelError>("the condition must be bool, not {}", to_string(x.dtype()));
  require_equal(x.count(), 1, "the condition must have one element");
  if (!peek(x)) return std::nullopt;
  const Element& element = elements(x).front();
  return element.truth.value_or(Condition{Condition::Kind::NonZero, element.value});
}

void Emitter::ask_for_flag(Expr x) {
  const std::vector<ir::Value*>& parameters = frames_.front().graph->parameters();
  const auto found = std::ranges::find(parameters, x.value());
  if (found != parameters.end() && x.count() == 1 && !peek(x))
    throw NeedsValues{{static_cast<int>(found - parameters.begin())}};
}

Size Emitter::read_count(Expr count, const Size& limit) {
  // At least two values, or the symbol would be a constant, which nothing can be read into.
  const int64_t most = std::clamp<int64_t>(limit.bounds().hi, 1, kMaxExtent);
  Size symbol = symbols_.fresh({0, most}, limit);
  node(ir::ReadSizes{{symbol}}, {reshape(count, {1})});
  return symbol;
}

}  // namespace plumb::import
