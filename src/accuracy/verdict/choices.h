#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "model/graph.h"

/// Nodes whose result jumps when an operand moves a little, and when a jump is to be excused.
namespace plumb::accuracy {

/// The output that holds the node's choice, or nothing if it makes none. `operand` and `result` are
/// the declared types of its first input and output.
std::string choice_of(const model::Node& node, DType operand, DType result);

/// A choice in which the subject and the reference differ.
struct Flip {
  const model::Node* node = nullptr;
  std::string tensor;
  Tensor exact;
  Tensor got;
};

struct Operand {
  std::string name;
  DType declared = DType::F32;
  Tensor exact;
  double slack = 0;  ///< How far off each element may rightly be.
  double masks_begin = HUGE_VAL;
  double mask_slack = 0;  ///< The same, for the elements that are masks.
  Tensor got;             ///< The subject's, if it is known.

  double slack_at(double value) const { return std::abs(value) < masks_begin ? slack : mask_slack; }
};

/// Whether operands within their slack can give the subject's choice. The node may round to `bits`.
bool is_tie(const Flip& flip, const std::vector<Operand>& operands, int bits);

}  // namespace plumb::accuracy
