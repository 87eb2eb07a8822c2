#pragma once

#include <map>
#include <string>

#include "plumb/options.h"
#include "reference/reference.h"

namespace plumb::accuracy {

/// How many times its rounding floor an error may be. docs/accuracy.md has the calibration.
inline constexpr double kMargin = 4;

/// The rounding that a correct engine, built with certain options, may do at each node.
class RoundingModel {
 public:
  RoundingModel(const model::Model& model, const BuildOptions& options);

  /// The type that the node's tensors of this declared type may be stored in.
  DType storage(const model::Node& node, DType declared) const;
  reference::Rounding at(const model::Node& node, const std::vector<Shape>& operands,
                         DType declared) const;
  /// A node that is given a half type by name has its operands stored so, whatever gives them.
  bool pins_any_to(DType half) const;

  /// Another runtime may add a reduction's terms one after another, where Plumb adds in a tree.
  bool sums_in_turn = false;

 private:
  Precision precision_of(const model::Node& node) const;

  Precision precision_;
  std::map<std::string, Precision> by_label_;
};

/// The largest relative error of one rounding to the type.
double unit_roundoff(DType type);

}  // namespace plumb::accuracy
