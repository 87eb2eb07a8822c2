#pragma once

#include "rewrite/match.h"

namespace plumb::rewrite {

/// x * amount or x + amount, for a float x and a small constant that does not enlarge it.
struct ConstantStep {
  Node* node;
  Value* x;
  Constant amount;
};

/// The Mul or Div, and the Add or Sub, that gives `value`, if it is such a step.
std::optional<ConstantStep> scale_step(const Value* value);
std::optional<ConstantStep> shift_step(const Value* value);

Constant combine(ScalarOp op, const Constant& a, const Constant& b);

/// Whether every element is 0 or far from both ends of fp32's range, so that working with it
/// earlier or later than the model does cannot overflow or vanish where the model would not.
bool is_moderate(const Constant& constant);

/// The constant as a vector, if in a tensor of this rank it varies along `axis` alone.
std::optional<Constant> along_axis(const Constant& constant, int axis, const Dims& dims);

}  // namespace plumb::rewrite
