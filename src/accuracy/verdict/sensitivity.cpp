#include "accuracy/verdict/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "accuracy/verdict/nodes.h"

namespace plumb::accuracy {
namespace {

/// A product of more terms than this is a layer, whose operands may be rounded.
constexpr int64_t kLongestShortProduct = 16;
/// A comparison with a value this large asks whether something is masked, and no rounding moves it.
constexpr double kLeastMaskFill = 1e30;
/// Beside a mask or a bias this large, a half would keep few digits of a score.
constexpr double kLargeBias = 64;
constexpr int64_t kMostCoordinates = 4;

class SensitivityAnalysis {
 public:
  SensitivityAnalysis(const model::Model& model, const Survey& survey,
                      const RoundingModel& rounding)
      : graph_(model.graph), survey_(survey), rounding_(rounding), nodes_(model::all_nodes(model)) {
    for (std::string& name : tensors_from_inputs(graph_)) varying_.insert(std::move(name));
    for (const model::ValueInfo& input : graph_.inputs) plain_factors_.insert(input.name);
  }

  SensitiveValues run() {
    for (const model::Node* node : std::views::reverse(nodes_)) mark_operands(*node);
    for (const model::Node& node : graph_.nodes) mark_integers(node);
    found_.as_written = found_.readers;
    mark_arithmetic_on_inputs();
    return std::move(found_);
  }

 private:
  bool is_constant(const std::string& name) const {
    return !varying_.contains(name) &&
           (survey_.contains(name) || graph_.initializers.contains(name));
  }

  /// A product with a one-hot matrix, or a weighted sum of the points that an input holds.
  bool only_picks_or_mixes(const model::Node& node) const {
    if (node.op_type != "MatMul" || node.inputs.size() != 2) return false;
    const auto holds_flags = [&](const std::string& name) {
      const model::Node* cast = producer_of(graph_, name);
      return cast && cast->op_type == "Cast" && cast->has_input(0) &&
             declared_type(graph_, survey_, cast->inputs[0]) == DType::Bool;
    };
    const auto points = std::ranges::find(graph_.inputs, node.inputs[1], &model::ValueInfo::name);
    const int64_t width =
        points != graph_.inputs.end() && points->shape && points->shape->size() > 1
            ? points->shape->back().value
            : -1;
    const model::Node* weights = producer_of(graph_, node.inputs[0]);
    const bool is_attention = weights && weights->op_type == "Softmax";
    return std::ranges::any_of(node.inputs, holds_flags) ||
           (width > 0 && width <= kMostCoordinates && !is_attention);
  }

  /// Whether the node is a softmax of scores to which a large mask or bias was added.
  bool reads_masked_scores(const model::Node& node) const {
    if (rounding_.is_other_runtime || node.op_type != "Softmax" || !node.has_input(0)) return false;
    const model::Node* sum = producer_of(graph_, node.inputs[0]);
    const auto scores = survey_.find(node.inputs[0]);
    if (!sum || !is_one_of(*sum, {"Add", "Sub"}) || scores == survey_.end()) return false;
    const auto is_layer_bias = [&](const std::string& name) {
      const Shape shape = shape_of(graph_, survey_, name);
      return is_constant(name) && (shape.empty() || element_count(shape) == shape.back());
    };
    return scores->second.largest >= kLargeBias && std::ranges::none_of(sum->inputs, is_layer_bias);
  }

  bool is_layer(const model::Node& node) const {
    if (!is_product(node) || is_transform(node) || only_picks_or_mixes(node)) return false;
    // Without constant weights the length may differ from run to run, and counts as long.
    if (!is_one_of(node, {"Conv", "Gemm", "MatMul"}) || !node.has_input(1) ||
        !(is_constant(node.inputs[0]) || is_constant(node.inputs[1])))
      return true;
    const std::vector<Shape> shapes{shape_of(graph_, survey_, node.inputs[0]),
                                    shape_of(graph_, survey_, node.inputs[1])};
    if (shapes[0].empty() || shapes[1].empty()) return true;
    const bool is_depthwise = node.op_type == "Conv" && shapes[1].size() > 1 && shapes[1][1] == 1;
    return !is_depthwise && summed_terms(node, shapes) > kLongestShortProduct;
  }

  bool is_mask_fill(const std::string& name) const {
    const Tensor sample = is_constant(name) ? sample_of(graph_, survey_, name) : Tensor();
    return sample.count() > 0 && std::abs(sample.values<double>()[0]) >= kLeastMaskFill;
  }

  bool is_jump(const model::Node& node) const {
    if (is_comparison(node)) {
      return node.has_output(0) && read_as_steps_.contains(node.outputs[0]) &&
             std::ranges::none_of(node.inputs, [&](const auto& x) { return is_mask_fill(x); });
    }
    if (node.op_type == "Cast") return is_integer(cast_type(node));
    if (node.op_type == "CastLike") {
      return node.has_output(0) && survey_.contains(node.outputs[0]) &&
             is_integer(survey_.at(node.outputs[0]).declared);
    }
    if (is_one_of(node, {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression"}))
      return !rounding_.is_other_runtime;
    return is_one_of(node, {"Ceil", "Floor", "Round", "Sign", "Mod", "Sin", "Cos", "Tan"});
  }

  /// A Where between two computed values may join them without a step, as LeakyRelu does.
  void note_conditions(const model::Node& node) {
    const bool may_be_smooth = node.op_type == "Where" && node.inputs.size() == 3 &&
                               !(is_constant(node.inputs[1]) && is_constant(node.inputs[2]));
    if (may_be_smooth) return;
    const bool passes_on = is_one_of(node, {"Cast", "Identity", "Not"}) && node.has_output(0) &&
                           declared_type(graph_, survey_, node.outputs[0]) == DType::Bool;
    if (!passes_on || is_step(node.outputs[0]))
      read_as_steps_.insert(node.inputs.begin(), node.inputs.end());
  }

  bool is_step(const std::string& condition) const {
    return read_as_steps_.contains(condition) ||
           std::ranges::count(graph_.outputs, condition, &model::ValueInfo::name) > 0;
  }

  bool passes_mark_on(const model::Node& node) const {
    if (!node.has_output(0) || !found_.tensors.contains(node.outputs[0])) return false;
    const bool ignores_digits =
        is_one_of(node, {"ArgMax", "ArgMin", "CastLike", "DynamicQuantizeLinear", "EyeLike", "If",
                         "IsInf", "IsNaN", "Loop", "NonMaxSuppression", "NonZero", "QuantizeLinear",
                         "RandomNormalLike", "RandomUniformLike", "Scan", "Shape", "Size"});
    return !ignores_digits && !is_comparison(node) && node.domain.empty() && !is_layer(node) &&
           !(node.op_type == "Cast" && cast_type(node) == DType::Bool);
  }

  void mark_operands(const model::Node& node) {
    note_conditions(node);
    if (is_comparison(node) && node.has_output(0) && is_step(node.outputs[0]))
      read_as_steps_.insert(node.outputs[0]);
    if (is_transform(node) && node.has_output(0)) found_.tensors.insert(node.outputs[0]);
    if (is_jump(node) || reads_masked_scores(node) || passes_mark_on(node)) {
      found_.tensors.insert(node.inputs.begin(), node.inputs.end());
    } else if (is_one_of(node, {"GridSample", "RoiAlign"}) && node.has_input(1)) {
      found_.tensors.insert(node.inputs[1]);
    } else if (node.op_type == "NonMaxSuppression" && node.has_input(0)) {
      found_.tensors.insert(node.inputs[0]);
    } else {
      return;
    }
    found_.readers.insert(node.label);
  }

  /// Integers stay so when they are moved, picked, added, or multiplied by a mask.
  bool keeps_integers(const model::Node& node) const {
    if (!keeps_elements(node) &&
        !is_one_of(node, {"Add", "Concat", "Expand", "Gather", "Max", "MaxPool", "Min", "Mul",
                          "ReduceMax", "ReduceMin", "Slice", "Sub", "Tile", "Transpose", "Where"}))
      return false;
    const auto has_integers = [&](const std::string& name) {
      return found_.integers.contains(name) && element_count(shape_of(graph_, survey_, name)) > 1;
    };
    const auto is_harmless = [&](const std::string& name) {
      return found_.integers.contains(name) || plain_factors_.contains(name) || is_constant(name) ||
             !is_float(declared_type(graph_, survey_, name));
    };
    return std::ranges::any_of(node.inputs, has_integers) &&
           std::ranges::all_of(node.inputs, is_harmless) && holds_whole_numbers(node.outputs[0]);
  }

  /// Whether the node joins, picks or rearranges elements, some of which are integers.
  bool moves_integers(const model::Node& node) const {
    const auto has_integers = [&](const std::string& name) {
      return found_.integers.contains(name) || found_.partly_integers.contains(name);
    };
    return is_one_of(node, {"Compress", "Concat", "Expand", "Flatten", "Gather", "GatherElements",
                            "GatherND", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze",
                            "Tile", "Transpose", "Unsqueeze"}) &&
           std::ranges::any_of(node.inputs, has_integers);
  }

  bool holds_whole_numbers(const std::string& name) const {
    const Tensor sample = sample_of(graph_, survey_, name);
    return sample.defined() && std::ranges::all_of(sample.values<double>(),
                                                   [](double x) { return x == std::floor(x); });
  }

  void mark_integers(const model::Node& node) {
    if (!node.has_input(0) || !node.has_output(0)) return;
    const std::string& result = node.outputs[0];
    if (!is_float(declared_type(graph_, survey_, result))) return;
    const DType source = declared_type(graph_, survey_, node.inputs[0]);
    const bool converts = node.op_type == "Cast" && !is_float(source);
    // Bytes are pixels or flags, which any float type holds.
    if (converts && byte_size(source) == 1) {
      plain_factors_.insert(result);
    } else if (converts || is_one_of(node, {"Ceil", "Floor", "Round"}) || keeps_integers(node)) {
      found_.tensors.insert(result);
      found_.integers.insert(result);
    } else if (moves_integers(node)) {
      found_.tensors.insert(node.outputs.begin(), node.outputs.end());
      found_.partly_integers.insert(node.outputs.begin(), node.outputs.end());
    } else {
      return;
    }
    found_.readers.insert(node.label);
  }

  /// Plumb leaves plain arithmetic on the inputs, before any layer, as it is declared.
  void mark_arithmetic_on_inputs() {
    std::unordered_set<std::string> data;
    for (const model::ValueInfo& input : graph_.inputs) {
      if (rounding_.keeps_arithmetic_on(input.name)) data.insert(input.name);
    }
    const auto is_data = [&](const std::string& name) { return data.contains(name); };
    const auto is_plain = [&](const std::string& name) {
      return is_data(name) || is_constant(name) || !is_float(declared_type(graph_, survey_, name));
    };
    const bool moves_points = may_transform_points();
    for (const model::Node& node : graph_.nodes) {
      if (!node.has_output(0) || std::ranges::none_of(node.inputs, is_data) ||
          !std::ranges::all_of(node.inputs, is_plain))
        continue;
      const bool transforms_points =
          moves_points && node.op_type == "MatMul" && std::ranges::all_of(node.inputs, is_data) &&
          summed_terms(node, {shape_of(graph_, survey_, node.inputs[0]),
                              shape_of(graph_, survey_, node.inputs[1])}) <= kMostCoordinates;
      const bool mixes_points = only_picks_or_mixes(node) && is_data(node.inputs[1]);
      if (!transforms_points && !mixes_points && !keeps_elements(node) &&
          !is_one_of(node, {"Abs", "Add", "Concat", "CumSum", "Div", "Expand", "Gather", "Mul",
                            "Neg", "Pad", "Slice", "Split", "Sub", "Transpose"}))
        continue;
      for (const std::string& name : node.outputs) {
        if (declared_type(graph_, survey_, name) == DType::F32) data.insert(name);
      }
      if (!is_data(node.outputs[0])) continue;
      found_.tensors.insert(node.inputs.begin(), node.inputs.end());
      found_.tensors.insert(node.outputs.begin(), node.outputs.end());
      found_.readers.insert(node.label);
    }
  }

  /// A short product is surely no layer only if no run makes it longer and it is no part of
  /// attention.
  bool may_transform_points() const {
    const auto is_fixed = [](const model::ValueInfo& input) {
      return input.shape && std::ranges::all_of(
                                *input.shape, [](const model::Dim& dim) { return dim.value >= 0; });
    };
    return std::ranges::all_of(graph_.inputs, is_fixed) &&
           std::ranges::none_of(graph_.nodes, [](const model::Node& node) {
             return is_one_of(node, {"Exp", "NonZero", "Softmax"});
           });
  }

  const model::Graph& graph_;
  const Survey& survey_;
  const RoundingModel& rounding_;
  const std::vector<const model::Node*> nodes_;
  std::unordered_set<std::string> varying_;
  /// Inputs and flags, by which integers may be masked.
  std::unordered_set<std::string> plain_factors_;
  /// Truth values whose change makes some reader's result jump.
  std::unordered_set<std::string> read_as_steps_;
  SensitiveValues found_;
};

}  // namespace

SensitiveValues find_sensitive_values(const model::Model& model, const Survey& survey,
                                      const RoundingModel& rounding) {
  return SensitivityAnalysis(model, survey, rounding).run();
}

}  // namespace plumb::accuracy
