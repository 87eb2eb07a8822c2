#include "model/standard_forms.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "core/log.h"
#include "core/text.h"
#include "model/node_form.h"

namespace plumb::model {
namespace {

/// All that some opset defines for these operators. Names are separated by spaces.
struct StandardForm {
  std::string_view op_types;
  size_t inputs = 0;
  std::string_view attributes;
};

constexpr size_t kAny = SIZE_MAX;

constexpr auto kStandardForms = std::to_array<StandardForm>({
    {"Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Det DynamicQuantizeLinear "
     "Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSwish Identity IsNaN Log Mish Neg "
     "NonZero Not OptionalGetElement OptionalHasElement Reciprocal Relu Round SequenceLength "
     "Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh",
     1, ""},
    {"Add And Div Equal Greater Less Mul Or Pow Sub Xor", 2, "axis broadcast"},
    {"AffineGrid", 2, "align_corners"},
    {"ArgMax ArgMin", 1, "axis keepdims select_last_index"},
    {"Attention", 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
     "right_window_size scale softcap softmax_precision"},
    {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"BatchNormalization", 5, "epsilon is_test momentum spatial training_mode"},
    {"Bernoulli", 1, "dtype seed"},
    {"BitCast", 1, "to"},
    {"BitShift", 2, "direction"},
    {"BitwiseAnd BitwiseOr BitwiseXor Expand GreaterOrEqual LessOrEqual MatMul PRelu "
     "SequenceAt SequenceErase",
     2, ""},
    {"BlackmanWindow HammingWindow HannWindow", 1, "output_datatype periodic"},
    {"Cast", 1, "round_mode saturate to"},
    {"CastLike", 2, "round_mode saturate"},
    {"CausalConvWithState", 4, "activation"},
    {"Celu Elu LeakyRelu Swish ThresholdedRelu", 1, "alpha"},
    {"CenterCropPad Squeeze Unsqueeze", 2, "axes"},
    {"Clip", 3, "max min"},
    {"Col2Im", 3, "dilations pads strides"},
    {"Compress Gather GatherElements", 2, "axis"},
    {"Concat", kAny, "axis"},
    {"ConcatFromSequence", 1, "axis new_axis"},
    {"Constant", 0,
     "sparse_value value value_float value_floats value_int value_ints value_string "
     "value_strings"},
    {"ConstantOfShape", 1, "value"},
    {"Conv", 3, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvInteger", 4, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd CumSum", 2, "exclusive reverse"},
    {"DFT", 3, "axis inverse onesided"},
    {"DeformConv", 5, "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace SpaceToDepth", 1, "blocksize mode"},
    {"DequantizeLinear", 3, "axis block_size output_dtype"},
    {"Dropout", 3, "is_test ratio seed"},
    {"Einsum", kAny, "equation"},
    {"EyeLike", 1, "dtype k"},
    {"Flatten Hardmax LogSoftmax Softmax", 1, "axis"},
    {"GRU", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"GatherND", 2, "batch_dims"},
    {"Gelu", 1, "approximate"},
    {"Gemm", 3, "alpha beta broadcast transA transB"},
    {"GlobalLpPool", 1, "p"},
    {"GridSample", 2, "align_corners mode padding_mode"},
    {"GroupNormalization", 3, "epsilon num_groups stash_type"},
    {"HardSigmoid", 1, "alpha beta"},
    {"If", 1, "else_branch then_branch"},
    {"InstanceNormalization", 3, "epsilon"},
    {"IsInf", 1, "detect_negative detect_positive"},
    {"LRN", 1, "alpha beta bias size"},
    {"LSTM", 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget "
     "layout output_sequence"},
    {"LayerNormalization", 3, "axis epsilon stash_type"},
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"Loop SequenceMap", kAny, "body"},
    {"LpNormalization", 1, "axis p"},
    {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MatMulInteger", 4, ""},
    {"Max Mean Min SequenceConstruct Sum", kAny, ""},
    {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", 2, "pooled_shape spatial_scale"},
    {"MaxUnpool", 3, "kernel_shape pads strides"},
    {"MeanVarianceNormalization", 1, "axes"},
    {"MelWeightMatrix", 5, "output_datatype"},
    {"Mod", 2, "fmod"},
    {"Multinomial", 1, "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 3, "ignore_index reduction"},
    {"NonMaxSuppression", 5, "center_point_box"},
    {"OneHot Scatter", 3, "axis"},
    {"Optional", 1, "type"},
    {"Pad", 4, "mode paddings pads value"},
    {"QLinearConv", 9, "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", 8, ""},
    {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate"},
    {"RMSNormalization", 2, "axis epsilon stash_type"},
    {"RNN", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
    {"RandomNormal", 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", 1, "dtype mean scale seed"},
    {"RandomUniform", 0, "dtype high low seed shape"},
    {"RandomUniformLike", 1, "dtype high low seed"},
    {"Range", 3, "stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd"
     " ReduceSum ReduceSumSquare",
     2, "axes keepdims noop_with_empty_axes"},
    {"Reshape", 2, "allowzero shape"},
    {"Resize", 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"ReverseSequence", 2, "batch_axis time_axis"},
    {"RoiAlign", 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio "
     "spatial_scale"},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim"},
    {"STFT", 4, "onesided"},
    {"Scan", kAny,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
    {"ScatterElements", 3, "axis reduction"},
    {"ScatterND", 3, "reduction"},
    {"Selu", 1, "alpha gamma"},
    {"SequenceEmpty", 0, "dtype"},
    {"SequenceInsert Tile Where", 3, ""},
    {"Shape", 1, "end start"},
    {"Shrink", 1, "bias lambd"},
    {"Slice", 5, "axes ends starts"},
    {"Split", 2, "axis num_outputs split"},
    {"SplitToSequence", 2, "axis keepdims"},
    {"SwiGLU", 2, "alpha"},
    {"TensorScatter", 3, "axis mode"},
    {"TopK", 2, "axis k largest sorted"},
    {"Transpose", 1, "perm"},
    {"Trilu", 2, "upper"},
    {"Unique", 1, "axis sorted"},
    {"Upsample", 2, "height_scale mode scales width_scale"},
});

auto words_of(std::string_view text) {
  return text | std::views::split(' ') | std::views::transform([](auto word) {
           return std::string_view(word.begin(), word.end());
         });
}

const StandardForm* standard_form(const Node& node) {
  static const auto by_name = [] {
    std::map<std::string_view, const StandardForm*> forms;
    for (const StandardForm& form : kStandardForms)
      for (const std::string_view op_type : words_of(form.op_types)) forms[op_type] = &form;
    return forms;
  }();
  const auto found = by_name.find(node.op_type);
  return node.domain.empty() && !node.custom && found != by_name.end() ? found->second : nullptr;
}

/// Such as "attribute 'stride'" and "input 3".
std::vector<std::string> undefined_parts(const Node& node, const StandardForm& form) {
  std::vector<std::string> parts = parts_of_other_opsets(node);
  for (std::string& part : parts) part += fmt::format(" in opset {}", node.opset);
  for (const auto& [name, attribute] : node.attributes) {
    // ONNX leaves names that start with two underscores to tools.
    if (!name.starts_with("__") && std::ranges::count(words_of(form.attributes), name) == 0)
      parts.push_back(fmt::format("attribute '{}'", name));
  }
  for (size_t k = form.inputs; k < node.inputs.size(); ++k)
    if (node.has_input(k)) parts.push_back(fmt::format("input {}", k));
  return parts;
}

}  // namespace

void warn_of_undefined_parts(const Model& model, const Monitor& monitor) {
  std::set<std::string> warned;
  for (const Node* node : all_nodes(model)) {
    const StandardForm* form = node->dead ? nullptr : standard_form(*node);
    if (form == nullptr) continue;
    for (const std::string& part : undefined_parts(*node, *form)) {
      const std::string fault = fmt::format("{} has no {}", node->op_type, part);
      if (!warned.insert(fault).second) continue;
      log(monitor, LogLevel::Warning, "{}, so it is ignored, first in node '{}'", printable(fault),
          printable(node->label));
    }
  }
}

}  // namespace plumb::model
