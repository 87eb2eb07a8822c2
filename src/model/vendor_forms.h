#pragma once

#include <string>
#include <vector>

#include "model/graph.h"

namespace plumb::model {

/// The attributes, inputs and outputs of a node that Plumb does not know, each as a phrase such as
/// "the attribute 'k_quant_type'". ONNX Runtime and TensorRT extend their operators without giving
/// them a new version, so ignoring such a part could change the result in silence. Empty for a
/// standard operator.
std::vector<std::string> unknown_parts(const Node& node);

/// An attribute of a TensorRT plugin. To TensorRT each is an array, so exporters write one number
/// as a scalar, a list or a tensor. Without a fallback, a missing attribute is a ModelError.
std::vector<double> plugin_numbers(const Node& node, std::string_view name);
double plugin_number(const Node& node, std::string_view name, std::optional<float> fallback = {});
int64_t plugin_integer(const Node& node, std::string_view name, std::optional<int> fallback = {});
/// A height and a width, or one number for both.
Shape plugin_pair(const Node& node, std::string_view name, int fallback);

}  // namespace plumb::model
