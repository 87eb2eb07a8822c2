#pragma once

#include "backend/cuda/libraries/library.h"

/// cuBLASLt takes a bias only in the output's type, and rounding an fp32 bias to a half would
/// spoil a result in which it cancels the sum. So it goes in as two halves: the rounded bias, and
/// the remainder as a residual whose rows are all the same.
namespace plumb::backend::cuda {

/// The two halves of the bias, if this epilogue needs them and has room for them.
std::optional<PackedConstant> split_bias(const plan::PlainEpilogue& epilogue,
                                         const std::vector<plan::Buffer>& buffers);

/// Makes the request read them, as the first packed constant, in the place of its fp32 bias.
void use_split_bias(Request& request, const std::vector<plan::Buffer>& buffers);

}  // namespace plumb::backend::cuda
