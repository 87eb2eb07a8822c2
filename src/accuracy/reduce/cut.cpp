#include "accuracy/reduce/cut.h"

#include <algorithm>

#include "accuracy/verdict/nodes.h"
#include "core/text.h"
#include "model/edit.h"

namespace plumb::accuracy {
namespace {

model::Model with_constants_folded(const model::Model& model,
                                   const std::vector<std::string>& outputs) {
  const std::vector<std::string> live = tensors_from_inputs(model.graph);
  std::set<std::string> varying(live.begin(), live.end());
  varying.insert(outputs.begin(), outputs.end());
  std::vector<std::string> constants;
  for (const model::Node& node : model.graph.nodes) {
    std::ranges::copy_if(node.outputs, std::back_inserter(constants), [&](const std::string& name) {
      return !name.empty() && !varying.contains(name) && !node.op_type.starts_with("Sequence") &&
             node.op_type != "SplitToSequence";
    });
  }
  if (constants.empty()) return model;
  Tensors values;
  const auto keep = [&](const model::Node&, const std::string& name, DType declared,
                        Tensor& value) {
    if (!varying.contains(name)) values[name] = value.to(declared);
  };
  reference::evaluate(model::extract(model, {}, constants), {}, {.on_tensor = keep});
  std::vector<model::ValueInfo> cuts;
  for (const auto& [name, tensor] : values) cuts.push_back({name, tensor.dtype()});
  model::Model folded = model::extract(model, cuts, outputs);
  for (const model::ValueInfo& input : folded.graph.inputs) {
    if (values.contains(input.name)) folded.graph.initializers[input.name] = values.at(input.name);
  }
  model::finalize(folded);
  return folded;
}

bool matches_a_node(const std::string& pattern, const model::Model& model) {
  return std::ranges::any_of(model::all_nodes(model), [&](const model::Node* node) {
    return glob_match(pattern, node->label);
  });
}

/// A rewrite's id is rule@first..last, and a tactic's switch may end in @node.
bool can_match(const std::string& pattern, const model::Model& part, const model::Model& whole) {
  const size_t at = pattern.find('@');
  if (at == std::string::npos)
    return !matches_a_node(pattern, whole) || matches_a_node(pattern, part);
  const std::string nodes = pattern.substr(at + 1);
  const size_t dots = nodes.find("..");
  return matches_a_node(nodes.substr(0, dots), part) &&
         (dots == std::string::npos || matches_a_node(nodes.substr(dots + 2), part));
}

}  // namespace

model::Model cut_out(const model::Model& model, const Tensors& given,
                     const std::vector<std::string>& outputs, const Survey& survey, bool dynamic) {
  const auto own_input = [&](const std::string& name) {
    return std::ranges::find(model.graph.inputs, name, &model::ValueInfo::name);
  };
  std::vector<model::ValueInfo> cuts;
  for (const auto& [name, tensor] : given) {
    const bool as_declared = dynamic && own_input(name) != model.graph.inputs.end();
    cuts.push_back(as_declared ? *own_input(name)
                               : model::declare(name, tensor.dtype(), tensor.shape()));
  }
  model::Model part = model::extract(model, cuts, outputs);
  const bool has_float_input = std::ranges::any_of(
      part.graph.inputs, [](const auto& input) { return is_float(*input.dtype); });
  for (const model::ValueInfo& input : part.graph.inputs) {
    if (has_float_input && !is_float(*input.dtype) &&
        own_input(input.name) == model.graph.inputs.end()) {
      part.graph.initializers[input.name] = given.at(input.name);
    }
  }
  model::finalize(part);
  part = with_constants_folded(part, outputs);
  for (model::ValueInfo& output : part.graph.outputs) {
    const TensorFacts& facts = survey.at(output.name);
    output = model::declare(output.name, facts.declared,
                            dynamic ? Shape(facts.shape.size(), -1) : facts.shape);
  }
  return part;
}

BuildOptions options_for(const model::Model& part, const model::Model& whole,
                         BuildOptions options) {
  std::erase_if(options.node_precisions,
                [&](const NodePrecision& pin) { return !matches_a_node(pin.nodes, part); });
  std::erase_if(options.disable,
                [&](const std::string& pattern) { return !can_match(pattern, part, whole); });
  const auto is_dynamic = [&](const std::string& name) {
    const auto input = std::ranges::find(part.graph.inputs, name, &model::ValueInfo::name);
    return input != part.graph.inputs.end() &&
           (!input->shape || std::ranges::any_of(*input->shape, [](const model::Dim& dim) {
             return dim.value < 0;
           }));
  };
  for (Shapes* profile : {&options.min_shapes, &options.opt_shapes, &options.max_shapes}) {
    std::erase_if(*profile, [&](const auto& entry) { return !is_dynamic(entry.first); });
  }
  return options;
}

}  // namespace plumb::accuracy
