#pragma once

#include "rewrite/match.h"

/// What can be proved of a float value's elements, whatever the inputs are.
namespace plumb::rewrite {

/// A magnitude that no element exceeds; infinity if none is found. After a norm, for example, no
/// element exceeds the square root of their number.
double magnitude_bound(const Value* value);

/// Whether no element has its sign bit set, NaN aside. So none is -0 or -inf.
bool is_unsigned_float(const Value* value);

}  // namespace plumb::rewrite
