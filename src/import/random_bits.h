#pragma once

#include "import/call.h"

/// The generator of model/random.h, as the IR's integer arithmetic. A draw is thus an ordinary
/// function of the call's key, which every backend and every rewrite treats as it does any other.
namespace plumb::import {

/// Of U64 values.
Expr mix_bits(Expr z);

/// A U64 for each element of the node's result.
Expr random_bits(const Call& call, const Dims& dims);

}  // namespace plumb::import
