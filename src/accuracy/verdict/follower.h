#pragma once

#include <string>

#include "model/graph.h"

namespace plumb::accuracy {

/// Has one evaluation of a graph make the choices that another made.
class ChoiceFollower {
 public:
  ChoiceFollower(const model::Graph& graph, const Tensors& inputs);

  /// It must see each tensor of the evaluation.
  void see(const std::string& name, const Tensor& value);
  /// The node's result `own`, changed to make the choices that `other` made. Mod, Shrink and
  /// ThresholdedRelu choose only a branch for each element, so `own` keeps its values where the
  /// branch is the same.
  Tensor with_choices_of(const Tensor& other, const model::Node& node, const Tensor& own) const;

 private:
  Tensors divisors_;
};

}  // namespace plumb::accuracy
