#pragma once

#include "accuracy/verdict/floor.h"
#include "accuracy/verdict/sensitivity.h"

namespace plumb::accuracy {

/// One evaluation of the reference with rounding. The first rounds to nearest, as a framework does.
/// The others round at random, since an engine that fuses or reorders meets other roundings.
struct Draw {
  int number = 0;
  /// Rounds four times as coarsely, so that values near the edge of a rectifier or a threshold
  /// cross it. Also imitates what harms only the smallest values of a tensor: fp16's subnormal
  /// steps, and the absolute error of functions such as Sigmoid.
  bool is_coarse = false;

  /// How many times larger its errors are than those of rounding to nearest.
  double gain() const;
};

/// Rounds the reference's values as a correct engine may.
class Imitation {
 public:
  Imitation(const model::Model& model, const Survey& survey, RoundingModel rounding);

  /// For reference::Options::rounding. Several threads may call it at once.
  Tensor round(const reference::RoundingSite& site, const Tensor& values, const Draw& draw) const;

  /// The type in which the node may read one of its operands.
  DType operand_type(const model::Node& node, const std::string& operand, DType declared) const;
  const SensitiveValues& sensitive() const { return sensitive_; }

 private:
  bool may_be_folded(const reference::RoundingSite& site) const;
  bool may_be_rounded_alone(const reference::RoundingSite& site) const;
  double absolute_step(const reference::RoundingSite& site, DType stored) const;

  RoundingModel rounding_;
  SensitiveValues sensitive_;
  std::unordered_set<std::string> sums_of_repeated_terms_;  ///< Node labels.
  std::unordered_set<std::string> float8_products_;         ///< The same.
  std::unordered_set<std::string> cancellations_;           ///< The same.
  std::unordered_set<std::string> constants_;
  std::map<std::string, double> largest_;
};

}  // namespace plumb::accuracy
