#pragma once

#include "accuracy/verdict/choices.h"

/// Mod of floats, whose choice is the whole quotient of each element.
namespace plumb::accuracy {

/// The remainders `own`, each moved by whole divisors to lie nearest to that in `other`.
Tensor with_quotients_of(const Tensor& other, const Tensor& own, const Tensor& divisor);

/// Whether each quotient that differs from the exact one is that of operands within their slack.
bool wraps_within_slack(const Flip& flip, const std::vector<Operand>& operands);

}  // namespace plumb::accuracy
