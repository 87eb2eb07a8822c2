#include "quantize/constants.h"

#include <algorithm>

#include "model/edit.h"
#include "model/operator_name.h"
#include "reference/reference.h"

namespace plumb::quantization {

Constants::Constants(const model::Model& model) : model_(model) {
  constexpr std::string_view kPassing[] = {"Cast",  "Concat",  "Constant",  "Identity", "Reshape",
                                           "Slice", "Squeeze", "Transpose", "Unsqueeze"};
  for (const auto& [name, tensor] : model.graph.initializers) names_.insert(name);
  const auto is_known = [&](const std::string& name) { return name.empty() || has(name); };
  for (const model::Node& node : model.graph.nodes) {
    if (std::ranges::count(kPassing, model::operator_name(node)) > 0 &&
        std::ranges::all_of(node.inputs, is_known))
      names_.insert(node.outputs.begin(), node.outputs.end());
  }
}

Tensor Constants::value(const std::string& name) const {
  const auto& initializers = model_.graph.initializers;
  if (const auto found = initializers.find(name); found != initializers.end()) return found->second;
  DType type = DType::F32;
  const auto note_type = [&](const model::Node&, const std::string& given, DType declared,
                             Tensor&) { type = given == name ? declared : type; };
  const Tensors results =
      reference::evaluate(model::extract(model_, {}, {name}), {}, {.on_tensor = note_type});
  return results.at(name).to(type);
}

}  // namespace plumb::quantization
