#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/text.h"
#include "ir/graph.h"

namespace plumb::ir {
namespace {

/// The attributes that the result's type does not show, and that differ from their defaults.
using Parts = std::vector<std::string>;

template <class T>
std::string list(const std::vector<T>& values) {
  return to_string(Dims(values.begin(), values.end()));
}

void describe(const auto&, Parts&) {}

void describe(const Literal& op, Parts& parts) {
  if (const auto value = op.value.splat()) parts.push_back(fmt::format("{:.6g}", *value));
}

void describe(const Iota& op, Parts& parts) { parts.push_back(op.value.str()); }
void describe(const Reduce& op, Parts& parts) { parts.push_back("axes=" + list(op.axes)); }
void describe(const Transpose& op, Parts& parts) { parts.push_back("perm=" + list(op.perm)); }
void describe(const WrapIndex& op, Parts& parts) { parts.push_back("extent=" + op.extent.str()); }
void describe(const ReadSizes& op, Parts& parts) { parts.push_back(list(op.symbols)); }
void describe(const Require& op, Parts& parts) { parts.push_back(op.condition.str()); }

template <class T>
  requires requires(T op) { op.axis; }
void describe(const T& op, Parts& parts) {
  parts.push_back(fmt::format("axis={}", op.axis));
}

void unless_all(int64_t usual, std::string_view name, const Shape& values, Parts& parts) {
  if (std::ranges::count(values, usual) != std::ssize(values))
    parts.push_back(fmt::format("{}={}", name, list(values)));
}

void describe(const Slice& op, Parts& parts) {
  parts.push_back("starts=" + list(op.starts));
  unless_all(1, "steps", op.steps, parts);
}

void describe(const Pad& op, Parts& parts) {
  static constexpr std::array kModes = {"fill", "reflect", "edge", "wrap"};
  parts = {kModes[static_cast<int>(op.mode)], "before=" + list(op.before)};
}

void describe(const Remap& op, Parts& parts) {
  parts.push_back(list(op.coordinates));
  for (const Condition& condition : op.mask) parts.push_back("if " + condition.str());
}

void describe(const Scatter& op, Parts& parts) {
  static constexpr std::array kKinds = {"replace", "add", "mul", "max", "min"};
  parts.emplace_back(kKinds[static_cast<int>(op.kind)]);
}

template <class T>
  requires requires(T op) { op.window; }
void describe(const T& op, Parts& parts) {
  if constexpr (std::is_same_v<T, Pool>)
    parts.push_back("kernel=" + list(op.window.kernel));
  else if (op.groups != 1)
    parts.push_back(fmt::format("groups={}", op.groups));
  unless_all(1, "strides", op.window.strides, parts);
  unless_all(1, "dilations", op.window.dilations, parts);
  Shape pads = op.window.pads_before;
  pads.insert(pads.end(), op.window.pads_after.begin(), op.window.pads_after.end());
  unless_all(0, "pads", pads, parts);
}

void describe(const Norm& op, Parts& parts) {
  parts = {"axes=" + list(op.axes), fmt::format("epsilon={:.6g}", op.epsilon)};
}

void describe(const Attention& op, Parts& parts) {
  parts.push_back(fmt::format("scale={:.6g}", op.options.scale));
  if (op.options.causal) parts.emplace_back("causal");
  if (op.options.zero_masked_rows) parts.emplace_back("zero_masked_rows");
  if (op.options.zero_nan_rows) parts.emplace_back("zero_nan_rows");
  if (op.options.bias_replaces) parts.emplace_back("bias_replaces");
}

template <class T>
  requires requires(T op) { op.blocks; }
void describe(const T& op, Parts& parts) {
  if (op.blocks.size > 1)
    parts.push_back(fmt::format("blocks of {} along {}", op.blocks.size, op.blocks.axis));
}

void describe(const Recurrent& op, Parts& parts) {
  if (op.cell == Cell::Relu) parts.emplace_back("relu");
  if (op.reverse) parts.emplace_back("reverse");
}

void describe(const TopK& op, Parts& parts) {
  if (!op.largest) parts.emplace_back("smallest");
}

void describe(const Loop& op, Parts& parts) {
  if (op.trips) parts.push_back("trips=" + op.trips->str());
  parts.push_back(fmt::format("carried={}", op.carried));
  if (op.conditional) parts.emplace_back("conditional");
}

/// Numbers values in order of appearance, so that equal graphs print alike whatever their history.
class Printer {
 public:
  Printer(const Graph& graph, std::string indent, std::string& text)
      : indent_(std::move(indent)), numbers_(graph.value_count(), -1), text_(&text) {
    for (const Node& node : graph.nodes()) print_node(node);
    text += fmt::format("{}return {}\n", indent_, names(graph.results()));
  }

 private:
  std::string names(const std::vector<Value*>& values) const {
    Parts parts;
    for (const Value* value : values) parts.push_back(fmt::format("%{}", numbers_.at(value->id)));
    return join(parts, ", ");
  }

  void print_node(const Node& node) {
    Parts types;
    for (const Value* output : node.outputs) {
      numbers_[output->id] = next_++;
      types.push_back(fmt::format("{}{}", to_string(output->dtype()), to_string(output->dims())));
    }
    Parts attributes;
    std::visit([&](const auto& op) { describe(op, attributes); }, node.op);

    std::string line = indent_;
    if (!types.empty()) line += names(node.outputs) + " = ";
    line += name_of(node.op);
    if (!node.inputs.empty()) line += "(" + names(node.inputs) + ")";
    if (!attributes.empty()) line += " {" + join(attributes, ", ") + "}";
    if (!types.empty()) line += " : " + join(types, ", ");
    *text_ += line + "\n";
    for (const auto& region : node.regions) const Printer inner(*region, indent_ + "  ", *text_);
  }

  std::string indent_;
  std::vector<int> numbers_;
  int next_ = 0;
  std::string* text_;
};

}  // namespace

std::string print(const Graph& graph) {
  std::string text;
  const Printer printer(graph, "", text);
  return text;
}

}  // namespace plumb::ir
