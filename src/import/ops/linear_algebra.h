#pragma once

#include "import/expr.h"

namespace plumb::import {

/// A product whose factors may also be vectors.
Expr numpy_matmul(Expr a, Expr b);

}  // namespace plumb::import
