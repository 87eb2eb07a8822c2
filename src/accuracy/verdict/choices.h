#pragma once

#include <string>
#include <vector>

#include "accuracy/verdict/evaluation.h"

/// Nodes whose result jumps when an operand moves a little, and when a jump is to be excused.
namespace plumb::accuracy {

/// The output that holds the node's choice, or nothing if it makes none. `operand` and `result` are
/// the declared types of its first input and output.
std::string choice_of(const model::Node& node, DType operand, DType result);

/// Whether the node's choice is only a rounding of its operand, as a quantiser's is. Its flips are
/// small, and so part of the floor.
bool merely_rounds(const model::Node& node);

/// The same, of a node that rounds to codes and not to a narrower float.
bool quantizes(const model::Node& node);

/// Whether the node's choice is of positions, as a ranking's is, and not of a step in a value.
bool picks_elements(const model::Node& node);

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
  Tensor slack;  ///< How far off each element may rightly be. Undefined unless it is a float.
  Tensor got;    ///< The subject's, if it is known.
};

enum class FlipKind : uint8_t {
  Tie,
  Wrong,
  Unknown,  ///< Only the subject's own operands could tell, and it does not show them.
};

/// A tie is a choice that operands within their slack can give. `changes` tells where draws chose
/// otherwise than the reference.
FlipKind judge_flip(const Flip& flip, const std::vector<Operand>& operands,
                    const ChoiceChanges& changes);

/// How many of a quantiser's codes no operands within their slack can give. Those of a dynamic one
/// are not counted, since they all hang on its range.
int64_t count_wrong_codes(const Flip& flip, const std::vector<Operand>& operands);

}  // namespace plumb::accuracy
