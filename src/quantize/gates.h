#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plumb/model.h"

namespace plumb::quantization {

/// A quantised model in which an input says which layers are quantised; the others compute as the
/// original does. One engine can then measure what each layer's quantisation costs.
struct GatedModel {
  Model model;
  std::string input;  ///< Bool, with an element for each gate.
  /// By gate: the labels of its layers, which all read the same tensor.
  std::vector<std::vector<std::string>> layers;
};

/// Nothing unless `quantized` is `original` with other operands for some nodes, as the models that
/// quantize() gives are.
std::optional<GatedModel> with_gates(const model::Model& quantized, const model::Model& original);

}  // namespace plumb::quantization
