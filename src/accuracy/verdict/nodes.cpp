#include "accuracy/verdict/nodes.h"

#include <algorithm>
#include <unordered_set>

#include "model/operator_name.h"

namespace plumb::accuracy {

bool is_one_of(const model::Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, model::operator_name(node)) != types.end();
}

namespace {

bool is_microsoft(const model::Node& node, std::initializer_list<std::string_view> types) {
  return node.domain == "com.microsoft" && std::ranges::find(types, node.op_type) != types.end();
}

}  // namespace

bool is_product(const model::Node& node) {
  return is_one_of(node, {"Conv", "ConvTranspose", "DeformConv", "MatMul", "Gemm", "Einsum",
                          "Attention", "LinearAttention", "RNN", "GRU", "LSTM", "DFT", "STFT",
                          "ModulatedDeformConv2d"}) ||
         is_microsoft(node, {"Attention", "FusedConv", "FusedGemm", "FusedMatMul", "GemmFastGelu",
                             "GroupQueryAttention", "MultiHeadAttention", "NhwcConv",
                             "TransposeMatMul", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul",
                             "MatMulIntegerToFloat", "MatMulNBits", "QAttention"});
}

bool is_transform(const model::Node& node) { return is_one_of(node, {"DFT", "STFT"}); }

bool is_norm(const model::Node& node) {
  return is_one_of(node, {"BatchNormalization", "GroupNormalization", "InstanceNormalization",
                          "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization",
                          "GroupNormalizationPlugin", "InstanceNormalization_TRT"}) ||
         is_microsoft(
             node, {"EmbedLayerNormalization", "QEmbedLayerNormalization", "GroupNorm",
                    "SkipGroupNorm", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"});
}

bool is_reduction(const model::Node& node) {
  return is_one_of(node,
                   {"AveragePool", "CumProd", "CumSum", "GlobalAveragePool", "GlobalLpPool",
                    "LogSoftmax", "LpNormalization", "LpPool", "LRN", "MeanVarianceNormalization",
                    "NegativeLogLikelihoodLoss", "Softmax", "SoftmaxCrossEntropyLoss"}) ||
         (node.op_type.starts_with("Reduce") && !is_one_of(node, {"ReduceMax", "ReduceMin"}));
}

bool is_long_sum(const model::Node& node) {
  return is_reduction(node) &&
         (node.op_type.starts_with("Reduce") || node.op_type.starts_with("Global") ||
          node.op_type.starts_with("Cum"));
}

bool is_accumulating_scatter(const model::Node& node) {
  if (!is_one_of(node, {"ScatterElements", "ScatterND"})) return false;
  const auto reduction = node.get<std::string>("reduction", "none");
  return reduction == "add" || reduction == "mul";
}

bool only_adds_and_multiplies(const model::Node& node) {
  return is_one_of(node, {"Conv", "ConvTranspose", "CumProd", "CumSum", "Einsum", "Gemm", "MatMul",
                          "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Sum"}) ||
         is_accumulating_scatter(node);
}

bool is_approximated(const model::Node& node) {
  return node.custom ||
         is_microsoft(node, {"BiasGelu", "BiasSplitGelu", "FastGelu", "Gelu", "QuickGelu"}) ||
         is_one_of(node, {"Acos",   "Acosh", "Asin",        "Asinh",     "Atan",      "Atanh",
                          "Celu",   "Cos",   "Cosh",        "Det",       "Elu",       "Erf",
                          "Exp",    "Gelu",  "HardSigmoid", "HardSwish", "Log",       "Mish",
                          "Pow",    "Selu",  "Sigmoid",     "Sin",       "Sinh",      "Softplus",
                          "SwiGLU", "Swish", "Tan",         "Tanh",      "AffineGrid"});
}

bool has_flat_tail(const model::Node& node) {
  return is_microsoft(node, {"BiasGelu", "BiasSplitGelu", "FastGelu", "Gelu", "QuickGelu"}) ||
         is_one_of(node, {"Celu", "Cos", "Elu", "Erf", "Gelu", "GRU", "LogSoftmax", "LSTM", "Mish",
                          "Selu", "Sigmoid", "Sin", "Softplus", "SwiGLU", "Swish", "Tanh"});
}

bool is_comparison(const model::Node& node) {
  return is_one_of(node, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"});
}

bool is_gate(const model::Node& node) { return is_one_of(node, {"Shrink", "ThresholdedRelu"}); }

bool is_resampling(const model::Node& node) {
  return is_one_of(node, {"GridSample", "Resize", "RoiAlign", "Upsample", "ROIAlign_TRT",
                          "PyramidROIAlign_TRT", "com.microsoft.GridSample"});
}

bool is_coordinate(const model::Node& node, const std::string& operand) {
  return is_resampling(node) &&
         (operand == node.inputs[0]) == is_one_of(node, {"PyramidROIAlign_TRT"});
}

bool gives_detections(const model::Node& node) {
  return is_one_of(node, {"BatchedNMSDynamic_TRT", "BatchedNMS_TRT", "EfficientNMS_TRT"});
}

bool keeps_elements(const model::Node& node) {
  return is_one_of(node, {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"});
}

DType cast_type(const model::Node& node) {
  return model::dtype_from_onnx(node.get<int64_t>("to", 0)).value_or(DType::F32);
}

int64_t summed_terms(const model::Node& node, const std::vector<Shape>& operands) {
  if (!is_product(node) || operands.size() < 2 || operands[0].empty() || operands[1].empty())
    return 1;
  const Shape& weight = node.op_type == "ModulatedDeformConv2d" ? operands.at(3) : operands[1];
  if (node.op_type.find("Conv") != std::string::npos) {
    const int64_t filters = weight[node.op_type == "ConvTranspose" && weight.size() > 1 ? 1 : 0];
    return element_count(weight) / std::max<int64_t>(filters, 1);
  }
  if (is_one_of(node, {"MatMul", "Gemm"}) ||
      is_microsoft(node, {"FusedGemm", "FusedMatMul", "GemmFastGelu", "TransposeMatMul",
                          "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits"})) {
    const Shape& a = operands[0];
    if (node.get<int64_t>("transA", 0) == 0 || a.size() < 2) return a.back();
    return node.get<int64_t>("transBatchA", 0) != 0 ? a.front() : a[a.size() - 2];
  }
  return std::max(std::ranges::max(operands[0]), std::ranges::max(weight));
}

std::vector<std::string> labels_of(const model::Graph& graph) {
  std::vector<std::string> labels;
  for (const model::Node& node : graph.nodes) labels.push_back(node.label);
  return labels;
}

const model::Node* producer_of(const model::Graph& graph, const std::string& tensor) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const model::Node& node) {
    return std::ranges::count(node.outputs, tensor) > 0;
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

bool is_read(const model::Graph& graph, const std::string& tensor) {
  return std::ranges::any_of(graph.nodes, [&](const model::Node& node) {
    return std::ranges::count(node.inputs, tensor) > 0;
  });
}

std::vector<std::string> tensors_from_inputs(const model::Graph& graph) {
  std::vector<std::string> names;
  for (const model::ValueInfo& input : graph.inputs) names.push_back(input.name);
  for (const model::ValueInfo& input : graph.optional_inputs) names.push_back(input.name);
  std::unordered_set<std::string> known(names.begin(), names.end());
  for (const model::Node& node : graph.nodes) {
    if (std::ranges::none_of(model::names_read(node),
                             [&](const auto& name) { return known.contains(name); }))
      continue;
    for (const std::string& name : node.outputs) {
      if (!name.empty() && known.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

}  // namespace plumb::accuracy
