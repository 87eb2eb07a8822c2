#include <algorithm>

#include "core/fail.h"
#include "ir/graph.h"

namespace plumb::ir {
namespace {

void check(bool holds, const Node& node, std::string_view what) {
  if (!holds)
    fail<InternalError>("invalid graph at node {} ({}): {}", node.id, name_of(node.op), what);
}

/// Whether a tensor of type `given` can become one of type `receiver`, binding its bare symbols.
bool receives(const Type& receiver, const Type& given) {
  return receiver.dtype == given.dtype &&
         std::ranges::equal(receiver.dims, given.dims, [](const Size& to, const Size& from) {
           return to == from || (to.as_atom() && to.as_atom()->kind == Atom::Kind::Symbol);
         });
}

void verify_if(const Node& node) {
  check(node.regions.size() == 2, node, "it needs two regions");
  for (const auto& region : node.regions) {
    check(region->parameters().size() + 1 == node.inputs.size(), node, "parameter count");
    check(region->results().size() == node.outputs.size(), node, "result count");
    for (size_t k = 0; k < region->parameters().size(); ++k)
      check(receives(region->parameters()[k]->type, node.inputs[k + 1]->type), node,
            "a parameter's type differs from its operand's");
    for (size_t k = 0; k < node.outputs.size(); ++k)
      check(receives(node.outputs[k]->type, region->results()[k]->type), node,
            "a result's type differs from its branch's");
  }
}

void verify_loop(const Node& node, const Loop& loop) {
  check(node.regions.size() == 1, node, "it needs one region");
  const auto& parameters = node.regions[0]->parameters();
  const auto& results = node.regions[0]->results();
  check(parameters.size() == node.inputs.size() + 1, node, "parameter count");
  check(results.size() == node.outputs.size(), node, "result count");
  check(parameters[0]->type == Type{DType::I64, {}}, node, "the iteration is not an I64 scalar");
  for (size_t k = 0; k < node.inputs.size(); ++k)
    check(receives(parameters[k + 1]->type, node.inputs[k]->type), node,
          "a parameter's type differs from its operand's");
  for (size_t k = 0; k < results.size(); ++k) {
    Type given = results[k]->type;
    const Type& output = node.outputs[k]->type;
    if (k < loop.carried)
      check(receives(parameters[k + 1]->type, given), node, "a carried value changes type");
    else if (!output.dims.empty() && output.dims.size() == given.dims.size())
      given.dims.front() = output.dims.front();
    else if (!output.dims.empty())
      given.dims.insert(given.dims.begin(), output.dims.front());
    check(receives(output, given), node, "a result's type differs from the body's");
  }
}

void verify_types(const Node& node) {
  std::vector<Type> operands;
  for (const Value* input : node.inputs) operands.push_back(input->type);
  try {
    check(std::ranges::equal(infer(node.op, operands), node.outputs, {}, {}, &Value::type), node,
          "its results are not of the types that its shape rule gives");
  } catch (const ModelError& error) {
    check(false, node, error.what());
  }
}

void verify_regions(const Node& node) {
  if (node.is<If>())
    verify_if(node);
  else if (const auto* loop = node.as<Loop>())
    verify_loop(node, *loop);
  else
    check(node.regions.empty(), node, "it takes no region");
  for (const auto& region : node.regions) verify(*region);
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<const Value*> defined(graph.value_count(), nullptr);
  std::vector<std::vector<const Node*>> uses(graph.value_count());
  const auto is_defined = [&](const Value* value) {
    return value->id < graph.value_count() && defined[value->id] == value;
  };
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      check(is_defined(input), node, "an operand is not defined before it in its graph");
      uses[input->id].push_back(&node);
    }
    for (const Value* output : node.outputs) {
      check(output->producer == &node, node, "a result names another producer");
      defined[output->id] = output;
    }
    check(std::ranges::adjacent_find(node.sources, std::greater_equal{}) == node.sources.end(),
          node, "its sources are not sorted");
    verify_types(node);
    verify_regions(node);
  }
  for (const Value* value : defined) {
    if (!value) continue;
    std::vector<const Node*> users(value->users.begin(), value->users.end());
    std::ranges::sort(users);
    std::ranges::sort(uses[value->id]);
    check(users == uses[value->id], *value->producer, "a result's users are not its uses");
  }
  ensure(std::ranges::all_of(graph.results(), is_defined), "a graph defines its results");
  ensure(std::ranges::all_of(graph.parameters(), is_defined), "a graph defines its parameters");
}

}  // namespace plumb::ir
