#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "model/edit.h"
#include "network/rename.h"
#include "plumb/edit.h"
#include "plumb/network.h"

namespace plumb {
namespace {

model::ValueInfo* find_value(std::vector<model::ValueInfo>& values, const std::string& name) {
  const auto found = std::ranges::find(values, name, &model::ValueInfo::name);
  return found == values.end() ? nullptr : &*found;
}

void add_cast(model::Graph& graph, const std::string& from, const std::string& to, DType dtype) {
  graph.nodes.push_back({.name = to + "/cast",
                         .op_type = "Cast",
                         .inputs = {from},
                         .outputs = {to},
                         .attributes = {{"to", int64_t{model::onnx_code(dtype)}}},
                         .opset = Network::kOpset});
}

/// Gives the nodes a new name for the tensor, so that a Cast can stand between the two names.
std::string detach(model::Graph& graph, const std::string& name) {
  std::string inner = name + "/declared";
  while (network::defines(graph, inner)) inner += '_';
  network::rename_in_nodes(graph, name, inner);
  return inner;
}

void set_type(model::Graph& graph, const std::string& name, DType dtype) {
  model::ValueInfo* input = find_value(graph.inputs, name);
  model::ValueInfo* output = find_value(graph.outputs, name);
  if (!input && !output) {
    std::vector<std::string> names;
    for (const auto* side : {&graph.inputs, &graph.outputs}) {
      for (const model::ValueInfo& value : *side) names.push_back(value.name);
    }
    fail<UsageError>("the model has no input or output '{}'; it has {}", name, join(names, ", "));
  }
  const model::ValueInfo declared = input ? *input : *output;
  if (declared.dtype == dtype) return;
  if (declared.is_sequence || !declared.unsupported.empty()) {
    fail<UsageError>("cannot set the type of '{}', which is not a tensor of numbers", name);
  }
  const std::string inner = detach(graph, name);
  if (input) {
    add_cast(graph, name, inner, declared.dtype.value_or(dtype));
    input->dtype = dtype;
  } else {
    if (auto constant = graph.initializers.extract(name)) {
      graph.initializers[inner] = constant.mapped();
    }
    add_cast(graph, inner, name, dtype);
  }
  if (output) output->dtype = dtype;
}

}  // namespace

Model with_types(const Model& model, const std::map<std::string, DType>& types) {
  auto edited = std::make_shared<model::Model>(*model.source());
  for (const auto& [name, dtype] : types) set_type(edited->graph, name, dtype);
  model::finalize(*edited);
  return Model(std::move(edited));
}

}  // namespace plumb
