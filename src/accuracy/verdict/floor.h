#pragma once

#include <map>
#include <set>
#include <string>

#include "plumb/options.h"
#include "reference/reference.h"

namespace plumb::accuracy {

/// How many times its rounding floor an error may be. docs/verdict.md has the calibration.
inline constexpr double kMargin = 4;
/// A result whose error is over this is of no use, whatever the reason.
inline constexpr double kRuinousError = 0.1;

/// The significand lengths, hidden bit included, that one node works with.
struct NodeBits {
  int operands = 53;
  int result = 53;
  /// What is left after the many roundings inside a sum or a library function. 53 for a node that
  /// rounds only its result.
  int inside = 53;
};

enum class Terms : bool {
  Varied,    ///< The roundings of a sum of n terms partly cancel, and its error grows as √n.
  Repeated,  ///< The same few values are added again and again, and its error grows as n.
};

/// The rounding that a correct engine, built with certain options, may do at each node.
class RoundingModel {
 public:
  RoundingModel(const model::Model& model, const BuildOptions& options);

  /// The narrowest type that the node's tensors of this declared type may be stored in.
  DType storage(const model::Node& node, DType declared) const;
  /// The same under the contract, by which a sensitive value keeps its declared type, and so do the
  /// fp32 stretches of a half model.
  DType promised_storage(const model::Node& node, DType declared, bool is_sensitive) const;
  NodeBits at(const model::Node& node, const std::vector<Shape>& operands, DType stored,
              Terms terms) const;
  /// A node that runs in a half type has its operands stored so, whatever gives them.
  bool narrows_any_to(DType half) const;
  /// Whether this is an fp32 input of the whole model, on which a fused engine computes in fp32.
  bool keeps_arithmetic_on(const std::string& input) const {
    return !is_other_runtime && wide_inputs_.contains(input);
  }

  /// Another runtime may add a reduction's terms one after another, where Plumb adds in a tree, and
  /// may narrow scores that it ranks or masks, and the fp32 stretches of a half model.
  bool is_other_runtime = false;

 private:
  void pin_scaled_sums(const model::Graph& graph);
  Precision precision_of(const model::Node& node) const;

  Precision precision_;
  bool is_half_model_;
  std::map<std::string, Precision> by_label_;
  std::set<std::string> wide_inputs_;
};

/// The largest relative error of one rounding to the type.
double unit_roundoff(DType type);
/// The distance between a float type's smallest values. A device may flush all of fp32's subnormal
/// values to zero, so for other types than fp16 it is the smallest normal value.
double least_step(DType type);

}  // namespace plumb::accuracy
