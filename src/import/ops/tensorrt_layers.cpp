#include "import/operators.h"
#include "model/vendor_forms.h"

// The plugins of TensorRT's that are standard operators under other names.
namespace plumb::import {
namespace {

float real_field(const Call& c, std::string_view name, float fallback) {
  return static_cast<float>(model::plugin_number(c.node(), name, fallback));
}

Operands roi_align_plugin(const Call& c) {
  const model::Node& node = c.node();
  const bool shifted = model::plugin_integer(node, "coordinate_transformation_mode", 1) != 0;
  return import_as(
      c, "RoiAlign",
      {{"coordinate_transformation_mode",
        std::string(shifted ? "half_pixel" : "output_half_pixel")},
       {"mode", std::string(model::plugin_integer(node, "mode", 1) != 0 ? "avg" : "max")},
       {"output_height", model::plugin_integer(node, "output_height", 1)},
       {"output_width", model::plugin_integer(node, "output_width", 1)},
       {"sampling_ratio", model::plugin_integer(node, "sampling_ratio", 0)},
       {"spatial_scale", real_field(c, "spatial_scale", 1)}},
      c.inputs());
}

Operands instance_norm_plugin(const Call& c) {
  const Expr x = c.input(0);
  const auto weights = [&](std::string_view name) {
    const std::vector<double> values = model::plugin_numbers(c.node(), name);
    return c.emitter().literal(Tensor({std::ssize(values)}, values).to(x.dtype()));
  };
  Operands normal =
      import_as(c, "InstanceNormalization", {{"epsilon", real_field(c, "epsilon", 1e-5F)}},
                {x, weights("scales"), weights("bias")});
  if (model::plugin_integer(c.node(), "relu", 0) <= 0) return normal;
  return import_as(c, "LeakyRelu", {{"alpha", real_field(c, "alpha", 0)}}, {normal[0].tensor});
}

Operands group_norm_plugin(const Call& c) {
  const DType type = c.input(0).dtype();
  return import_as(c, "GroupNormalization",
                   {{"epsilon", real_field(c, "eps", 1e-5F)},
                    {"num_groups", model::plugin_integer(c.node(), "num_groups", 1)}},
                   {c.input(0), cast(flatten(c.input(1)), type), cast(flatten(c.input(2)), type)});
}

Operands deform_conv_plugin(const Call& c) {
  const model::Node& node = c.node();
  const Shape pads = model::plugin_pair(node, "padding", 0);
  return import_as(c, "DeformConv",
                   {{"dilations", model::plugin_pair(node, "dilation", 1)},
                    {"group", model::plugin_integer(node, "group", 1)},
                    {"offset_group", model::plugin_integer(node, "deformable_group", 1)},
                    {"pads", Shape{pads[0], pads[1], pads[0], pads[1]}},
                    {"strides", model::plugin_pair(node, "stride", 1)}},
                   {c.input(0), c.input(3), c.input(1), c.optional(4), c.input(2)});
}

}  // namespace

Operators tensorrt_layer_operators() {
  return {
      {"GroupNormalizationPlugin", 1, group_norm_plugin},
      {"InstanceNormalization_TRT", 1, instance_norm_plugin},
      {"ModulatedDeformConv2d", 1, deform_conv_plugin},
      {"ROIAlign_TRT", 1, roi_align_plugin},
  };
}

}  // namespace plumb::import
