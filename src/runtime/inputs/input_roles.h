#pragma once

#include <vector>

#include "model/graph.h"

namespace plumb::runtime {

/// What an input means to its model, which decides what values are plausible for it.
enum class Role : uint8_t {
  Data,
  Positive,      ///< A divisor, a scale, or what a root or a logarithm is taken of.
  Index,         ///< Picks rows of a table, as a token does.
  Position,      ///< Counts along a sequence.
  Length,        ///< How much of a padded sequence is real.
  Mask,          ///< Ones and zeros.
  AdditiveMask,  ///< Added to attention scores: zero, or very negative.
  Switch,        ///< One value that chooses what the model does: a flag or a sample rate.
};

struct InputRole {
  Role role = Role::Data;
  /// The rows of the smallest constant table that it indexes, or for a Length, the slots that it is
  /// compared with. 0 if that is not known.
  int64_t limit = 0;
  bool ones_hide = false;        ///< Of a Mask: 1 marks the padding, and not what is kept.
  std::vector<int64_t> choices;  ///< Of a Switch, the likeliest first.
  int cache_axis = -1;           ///< The dynamic axis along which the model appends to it, if any.
  bool becomes_integer = false;  ///< A float whose values may be an index or a size.
};

/// One for each of the model's inputs, from how the source graph uses it and from its name. These
/// are guesses: only running the model shows whether it takes the values.
std::vector<InputRole> find_input_roles(const model::Model& model);

/// The same, but an input in which the model sees plain data takes the role that it has in the
/// model's original. A converter that drops a mask leaves no sign that the input was one.
std::vector<InputRole> find_input_roles(const model::Model& model, const model::Model& original);

}  // namespace plumb::runtime
