#pragma once

#include "accuracy/verdict/choices.h"

/// Operators such as QLinearConv, which compute a real number from codes and round it to a code.
namespace plumb::accuracy {

bool requantizes(const model::Node& node);

/// How many codes differ from the exact one, and are not the other neighbour of a real number that
/// lies midway between the two, to within the rounding of fp32. The shapes are equal.
int64_t count_flips_off_midpoints(const Flip& flip, const std::vector<Operand>& operands);

}  // namespace plumb::accuracy
