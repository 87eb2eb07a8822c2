#include "model/vendor_forms.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "model/operator_name.h"

namespace plumb::model {
namespace {

struct Form {
  size_t inputs;
  size_t outputs;
  /// Between spaces. "name=value" is known only with that value, which leaves a feature off.
  std::string attributes;
  std::vector<size_t> refused_inputs;  ///< Among the first `inputs`.
};

const std::map<std::string, Form>& forms() {
  static const auto table = []() -> std::map<std::string, Form> {
    const std::string ms = "com.microsoft.";
    const std::string conv = "auto_pad dilations group kernel_shape pads strides";
    const std::string heads = "num_heads scale mask_filter_value unidirectional";
    const std::string group_norm = "activation channels_last epsilon groups";
    const std::string batched_nms =
        "backgroundLabelId caffeSemantics clipBoxes iouThreshold isNormalized keepTopK numClasses "
        "scoreBits scoreThreshold shareLocation topK";
    return {
        {ms + "Attention",
         {6, 2, heads + " qkv_hidden_sizes do_rotary=0 past_present_share_buffer=0"}},
        {ms + "BiasAdd", {3, 1, ""}},
        {ms + "BiasGelu", {2, 1, ""}},
        {ms + "BiasSoftmax", {2, 1, "axis is_inner_broadcast"}},
        {ms + "BiasSplitGelu", {2, 1, ""}},
        {ms + "EmbedLayerNormalization", {9, 3, "epsilon mask_index_type"}},
        {ms + "FastGelu", {2, 1, ""}},
        {ms + "FusedConv", {4, 1, conv + " activation activation_params"}},
        {ms + "FusedGemm",
         {3, 1,
          "alpha beta transA transB activation activation_alpha activation_beta activation_gamma"}},
        {ms + "FusedMatMul", {2, 1, "alpha transA transB transBatchA transBatchB"}},
        {ms + "Gelu", {1, 1, ""}},
        {ms + "GemmFastGelu", {3, 1, ""}},
        {ms + "GridSample", {2, 1, "align_corners mode padding_mode"}},
        {ms + "GroupNorm", {3, 1, group_norm}},
        {ms + "GroupQueryAttention",
         {16,
          3,
          "num_heads kv_num_heads scale softcap causal local_window_size do_rotary "
          "rotary_interleaved smooth_softmax qk_norm_epsilon qk_output=0 sliding_window_cache=0 "
          "k_quant_type=NONE v_quant_type=NONE kv_cache_bit_width=0",
          {12, 13}}},
        {ms + "MultiHeadAttention", {8, 3, heads}},
        {ms + "NhwcConv", {3, 1, conv}},
        {ms + "QuickGelu", {1, 1, "alpha"}},
        {ms + "RelativePositionBias", {3, 1, "is_bidirectional max_distance"}},
        {ms + "RotaryEmbedding",
         {4, 1, "interleaved num_heads rotary_embedding_dim is_packed_batching=0 scale=1"}},
        {ms + "SkipGroupNorm", {5, 2, group_norm}},
        {ms + "SkipLayerNormalization", {5, 4, "epsilon"}},
        {ms + "SkipSimplifiedLayerNormalization", {4, 4, "epsilon"}},
        {ms + "TransposeMatMul", {2, 1, "alpha transA transB"}},
        {ms + "Trilu", {2, 1, "upper"}},
        {ms + "DynamicQuantizeMatMul", {5, 1, ""}},
        {ms + "GatherBlockQuantized", {4, 1, "bits block_size gather_axis quantize_axis"}},
        {ms + "MatMulIntegerToFloat", {7, 1, ""}},
        {ms + "MatMulNBits", {6, 1, "K N accuracy_level bits block_size weight_prepacked"}},
        {ms + "QAttention", {9, 2, heads + " do_rotary=0 past_present_share_buffer=0"}},
        {ms + "QEmbedLayerNormalization", {18, 2, "epsilon"}},
        {ms + "QGemm", {9, 1, "alpha transA transB"}},
        {"SimplifiedLayerNormalization", {2, 2, "axis epsilon stash_type"}},

        {"BatchedNMSDynamic_TRT", {2, 4, batched_nms}},
        {"BatchedNMS_TRT", {2, 4, batched_nms}},
        {"EfficientNMS_TRT",
         {3, 4,
          "background_class box_coding class_agnostic iou_threshold max_output_boxes "
          "score_activation score_threshold"}},
        {"GroupNormalizationPlugin", {3, 1, "eps num_groups"}},
        {"InstanceNormalization_TRT", {1, 1, "alpha bias epsilon relu scales"}},
        {"ModulatedDeformConv2d", {5, 1, "deformable_group dilation group padding stride"}},
        {"MultiscaleDeformableAttnPlugin_TRT", {5, 1, ""}},
        {"PyramidROIAlign_TRT",
         {5, 1,
          "fpn_scale image_size pooled_size roi_coords_absolute roi_coords_plusone roi_coords_swap "
          "roi_coords_transform sampling_ratio legacy=0"}},
        {"ROIAlign_TRT",
         {3, 1,
          "coordinate_transformation_mode mode output_height output_width sampling_ratio "
          "spatial_scale"}},
    };
  }();
  return table;
}

std::string setting_of(const Attribute& attribute) {
  if (const auto* whole = std::get_if<int64_t>(&attribute)) return fmt::format("{}", *whole);
  if (const auto* real = std::get_if<float>(&attribute)) return fmt::format("{}", *real);
  const auto* text = std::get_if<std::string>(&attribute);
  return text ? *text : "a list";
}

int64_t whole_field(const Node& node, std::string_view name, double value) {
  if (value != std::trunc(value) || std::abs(value) > INT32_MAX)
    fail<ModelError>("{}: attribute '{}' is {} but must be an int32", node.describe(), name, value);
  return static_cast<int64_t>(value);
}

}  // namespace

std::vector<std::string> unknown_parts(const Node& node) {
  const auto found = forms().find(operator_name(node));
  if (found == forms().end()) return {};
  const Form& form = found->second;
  const std::string known =
      fmt::format(" {} {} ", form.attributes,
                  is_tensorrt_plugin(node) ? "plugin_namespace plugin_version" : "");
  const auto lists = [&](const std::string& word) {
    return known.find(' ' + word) != std::string::npos;
  };
  std::vector<std::string> parts;
  for (const auto& [name, attribute] : node.attributes) {
    const std::string setting = name + '=' + setting_of(attribute);
    if (lists(name + ' ') || lists(setting + ' ')) continue;
    parts.push_back(lists(name + '=') ? setting : fmt::format("the attribute '{}'", name));
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const bool refused = i >= form.inputs || std::ranges::count(form.refused_inputs, i) > 0;
    if (refused && node.has_input(i)) parts.push_back(fmt::format("input {}", i));
  }
  for (size_t i = form.outputs; i < node.outputs.size(); ++i) {
    if (node.has_output(i)) parts.push_back(fmt::format("output {}", i));
  }
  return parts;
}

std::vector<double> plugin_numbers(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  const Attribute* field = found == node.attributes.end() ? nullptr : &found->second;
  if (const auto* whole = std::get_if<int64_t>(field)) return {static_cast<double>(*whole)};
  if (const auto* real = std::get_if<float>(field)) return {*real};
  if (const auto* list = std::get_if<Shape>(field)) return {list->begin(), list->end()};
  if (const auto* tensor = std::get_if<Tensor>(field)) {
    const Tensor wide = tensor->to(DType::F64);
    return {wide.values<double>().begin(), wide.values<double>().end()};
  }
  const auto& reals = node.get<std::vector<float>>(name);
  return {reals.begin(), reals.end()};
}

double plugin_number(const Node& node, std::string_view name, std::optional<float> fallback) {
  if (fallback && !node.has(name)) return *fallback;
  const std::vector<double> values = plugin_numbers(node, name);
  if (values.size() != 1) {
    fail<ModelError>("{}: attribute '{}' has {} values but must have one", node.describe(), name,
                     values.size());
  }
  return values.front();
}

int64_t plugin_integer(const Node& node, std::string_view name, std::optional<int> fallback) {
  if (fallback && !node.has(name)) return *fallback;
  return whole_field(node, name, plugin_number(node, name));
}

Shape plugin_pair(const Node& node, std::string_view name, int fallback) {
  if (!node.has(name)) return {fallback, fallback};
  const std::vector<double> values = plugin_numbers(node, name);
  if (values.size() != 2) return Shape(2, plugin_integer(node, name));
  return {whole_field(node, name, values[0]), whole_field(node, name, values[1])};
}

}  // namespace plumb::model
