#pragma once

#include <string>

#include "import/expr.h"

namespace plumb::import {

/// Contracts the operands from left to right, each pair by one matrix product.
Expr einsum(std::string equation, const Exprs& operands);

}  // namespace plumb::import
