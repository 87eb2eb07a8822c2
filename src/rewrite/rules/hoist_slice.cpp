// A classifier keeps one token of a transformer's last layer. Whatever works on each token by
// itself before that, as the last projections do, need only be computed for that token.

#include <algorithm>
#include <map>

#include "rewrite/quantized.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

constexpr size_t kMostHoisted = 48;

/// Whether the slice keeps whole rows, and at most half of them.
bool keeps_few_rows(const ir::Slice& slice, const Dims& dims) {
  if (dims.size() < 2 || slice.dims.back() != dims.back() || slice.steps.back() != 1) return false;
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis) {
    const Size& kept = slice.dims[axis];
    if (kept == 1 ? dims[axis] != 1 : provably(at_least(dims[axis], kept * 2))) return true;
  }
  return false;
}

bool works_row_by_row(const Node& node) {
  if (node.is<ir::MatMul>()) {
    const Value* weights = node.inputs[1];
    return weights->rank() == 2 && (weights->constant() || as_quantized_weights(weights));
  }
  if (const auto* quantize = node.as<ir::Quantize>()) return quantize->blocks.size == 1;
  if (const auto* dequantize = node.as<ir::Dequantize>()) return dequantize->blocks.size == 1;
  if (const auto* norm = node.as<ir::Norm>()) return norm->axes == Axes{node.output()->rank() - 1};
  return node.is<ir::Elementwise>() || node.is<ir::Cast>();
}

/// The nodes whose other rows nothing reads, latest first.
Nodes read_only_through(Node& root, const Site& site) {
  const Dims rows = part(root.inputs[0]->dims(), 0, -1);
  Nodes found{&root};
  const auto is_found = [&](const Node* node) { return std::ranges::count(found, node) > 0; };
  for (size_t next = 0; next < found.size() && found.size() <= kMostHoisted; ++next) {
    for (Value* value : found[next]->inputs) {
      const bool is_weights = found[next]->is<ir::MatMul>() && value == found[next]->inputs[1];
      if (!is_weights && works_row_by_row(*value->producer) && !is_found(value->producer) &&
          value->rank() > 1 && part(value->dims(), 0, -1) == rows &&
          value->sensitivity == ir::Sensitivity::None && !site.graph.is_result(value) &&
          std::ranges::all_of(value->users, is_found))
        found.push_back(value->producer);
    }
  }
  return {found.begin() + 1, found.end()};
}

/// The same rows of an operand, which may broadcast.
Value* rows_of(Builder& b, Value* x, const ir::Slice& slice) {
  ir::Slice own{Dims(x->rank(), 0), Shape(x->rank(), 1), x->dims()};
  const size_t lead = slice.dims.size() - x->rank();
  for (int axis = 0; axis + 1 < x->rank(); ++axis) {
    if (x->dims()[axis] == 1) continue;
    own.starts[axis] = slice.starts[lead + axis];
    own.steps[axis] = slice.steps[lead + axis];
    own.dims[axis] = slice.dims[lead + axis];
  }
  const bool is_whole = own.dims == x->dims() && all_are(1, own.steps);
  return is_whole ? x : add_folded(b, own, {x});
}

Value* build_on_rows(Builder& b, const Node& root, const Nodes& nodes) {
  const ir::Slice& slice = *root.as<ir::Slice>();
  std::map<const Value*, Value*> sliced;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    b.set_sources((*node)->sources);
    Values inputs = (*node)->inputs;
    for (Value*& input : std::span(inputs).first((*node)->is<ir::MatMul>() ? 1 : inputs.size())) {
      if (!sliced.contains(input)) sliced[input] = rows_of(b, input, slice);
      input = sliced[input];
    }
    // The slice's own source stays with the last of them.
    if (*node == nodes.front()) b.set_sources(ir::merged((*node)->sources, root.sources));
    sliced[(*node)->output()] = b.add((*node)->op, inputs);
  }
  return sliced.at(root.inputs[0]);
}

Match hoist_slice(Node& root, const Site& site) {
  const auto* slice = root.as<ir::Slice>();
  if (!slice || !keeps_few_rows(*slice, root.inputs[0]->dims())) return {};
  const Nodes nodes = read_only_through(root, site);
  // The planner computes elementwise work only where it is read, with no help.
  if (std::ranges::none_of(nodes, &Node::is<ir::MatMul>)) return {};
  return replace_root(nodes, [nodes, &root](Builder& b) { return build_on_rows(b, root, nodes); });
}

}  // namespace

extern const Rule kHoistSlice{
    {"hoist-slice", false, "Computes products and norms only for the rows that a slice keeps."},
    Stage::Restructure,
    hoist_slice};

}  // namespace plumb::rewrite
