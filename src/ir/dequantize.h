#pragma once

#include "ir/ops.h"

namespace plumb::ir {

/// The float constant of type `to` that a Dequantize gives for these operands, computed in fp32.
/// If they have no scale, that is the codes less their zero point.
Constant fold_dequantize(const Dequantize& op, const std::vector<Constant>& operands);

}  // namespace plumb::ir
