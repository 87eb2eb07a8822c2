#include "accuracy/verdict/requantizing.h"

#include <algorithm>
#include <cmath>

#include "reference/array.h"
#include "reference/reference.h"

namespace plumb::accuracy {
namespace {

/// In steps: some dozens of fp32's roundings of terms that are as large as the range of the codes.
constexpr double kMidpointSlack = 1.0 / 2048;

size_t zero_point_of_result(const model::Node& node) {
  const std::string& type = node.op_type;
  if (type == "QLinearConcat") return 1;
  if (type == "QLinearWhere" || type == "QGemm") return 8;
  const bool has_two_operands = type == "QLinearConv" || type == "QLinearMatMul" ||
                                type == "QLinearAdd" || type == "QLinearMul";
  return has_two_operands ? 7 : 4;
}

/// The node's result before it is rounded, which is what it gives if its zero point is a float.
Tensor unrounded_codes(const model::Node& original, const std::vector<Operand>& operands) {
  model::Model single;
  model::Node& node = single.graph.nodes.emplace_back(original);
  single.graph.outputs = {{node.outputs[0]}};
  Tensors values;
  for (const Operand& operand : operands) {
    if (values.emplace(operand.name, operand.exact).second)
      single.graph.inputs.push_back({operand.name, operand.declared});
  }
  const size_t input = zero_point_of_result(node);
  const std::string name = node.outputs[0] + "::zero_point";
  single.graph.initializers[name] =
      node.has_input(input) ? values.at(node.inputs[input]).to(DType::F64) : Tensor::scalar(0.0);
  node.inputs.resize(std::max(node.inputs.size(), input + 1));
  node.inputs[input] = name;
  return reference::evaluate(single, values).at(node.outputs[0]);
}

}  // namespace

bool requantizes(const model::Node& node) {
  return !node.custom &&
         (node.op_type.starts_with("QLinear") || (node.op_type == "QGemm" && node.has_input(7)));
}

int64_t count_flips_off_midpoints(const Flip& flip, const std::vector<Operand>& operands) {
  int64_t count = 0;
  const Tensor levels = unrounded_codes(*flip.node, operands);
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i]; };
    count += at(got) != at(exact) && !(std::abs(at(got) - at(levels)) <= 0.5 + kMidpointSlack);
  }
  return count;
}

}  // namespace plumb::accuracy
