#include "accuracy/verdict/follower.h"

#include <algorithm>

#include "accuracy/verdict/nodes.h"
#include "accuracy/verdict/remainders.h"
#include "core/align.h"

namespace plumb::accuracy {

ChoiceFollower::ChoiceFollower(const model::Graph& graph, const Tensors& inputs) {
  for (const model::Node& node : graph.nodes) {
    if (node.op_type != "Mod" || !node.has_input(1)) continue;
    const std::string& name = node.inputs[1];
    const auto constant = graph.initializers.find(name);
    divisors_[name] = inputs.contains(name)                  ? inputs.at(name)
                      : constant != graph.initializers.end() ? aligned(constant->second)
                                                             : Tensor();
  }
}

void ChoiceFollower::see(const std::string& name, const Tensor& value) {
  if (const auto divisor = divisors_.find(name); divisor != divisors_.end())
    divisor->second = value;
}

Tensor ChoiceFollower::with_choices_of(const Tensor& other, const model::Node& node,
                                       const Tensor& own) const {
  if ((node.op_type != "Mod" && !is_gate(node)) || other.shape() != own.shape()) return other;
  if (node.op_type == "Mod") return with_quotients_of(other, own, divisors_.at(node.inputs[1]));
  const Tensor theirs = other.to(DType::F64);
  Tensor result = own.to(DType::F64).clone();
  std::ranges::transform(result.values<double>(), theirs.values<double>(),
                         result.values<double>().begin(),
                         [](double x, double y) { return (x == 0) != (y == 0) ? y : x; });
  return result;
}

}  // namespace plumb::accuracy
