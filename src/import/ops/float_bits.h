#pragma once

#include "import/expr.h"

/// A float's encoding, found by exact arithmetic in float64: a kernel holds a half as fp32, and so
/// has no bits to reinterpret. Every NaN counts as the positive quiet one.
namespace plumb::import {

/// As a U64.
Expr float_to_bits(Expr x);
/// `bits` are integers of the type's width or more.
Expr bits_to_float(Expr bits, DType type);

}  // namespace plumb::import
