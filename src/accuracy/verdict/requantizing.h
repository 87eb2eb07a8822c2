#pragma once

#include "accuracy/verdict/choices.h"

/// Operators such as QLinearConv, which compute a real number from codes and round it to a code.
namespace plumb::accuracy {

bool requantizes(const model::Node& node);

/// Whether each code that differs from the exact one is the other neighbour of a real number that
/// lies midway between the two, to within the rounding of fp32.
bool differs_only_at_midpoints(const Flip& flip, const std::vector<Operand>& operands);

}  // namespace plumb::accuracy
