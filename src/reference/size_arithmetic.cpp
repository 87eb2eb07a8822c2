#include "reference/size_arithmetic.h"

#include <algorithm>
#include <ranges>

namespace plumb::reference {
namespace {

constexpr std::string_view kDeciding[] = {"Floor",       "Ceil",    "Round",         "Mod",
                                          "Sign",        "Range",   "Equal",         "Less",
                                          "LessOrEqual", "Greater", "GreaterOrEqual"};
/// What comes before a layer is weights, however its result is used. A shape reads no element.
constexpr std::string_view kStopping[] = {"Attention", "Conv",   "ConvTranspose", "Gemm",  "GRU",
                                          "LSTM",      "MatMul", "RNN",           "Shape", "Size"};

bool decides(const model::Node& node) {
  if (node.op_type != "Cast") return std::ranges::count(kDeciding, node.op_type) > 0;
  return !is_float(model::dtype_from_onnx(node.get<int64_t>("to", 0)).value_or(DType::F32));
}

}  // namespace

std::unordered_set<std::string> tensors_that_decide(const model::Model& model) {
  std::unordered_set<std::string> names;
  const std::vector<const model::Node*> nodes = model::all_nodes(model);
  for (const model::Node* node : std::views::reverse(nodes)) {
    const bool passes =
        std::ranges::any_of(node->outputs,
                            [&](const auto& name) { return names.contains(name); }) &&
        std::ranges::count(kStopping, node->op_type) == 0;
    if (passes || decides(*node)) names.insert(node->inputs.begin(), node->inputs.end());
    if ((node->op_type == "Resize" || node->op_type == "Upsample") && node->has_input(0)) {
      names.insert(node->inputs.begin() + 1, node->inputs.end());
    }
  }
  return names;
}

}  // namespace plumb::reference
