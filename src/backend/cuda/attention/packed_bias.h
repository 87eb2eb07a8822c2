#pragma once

#include "backend/cuda/tactic.h"

/// A constant bias of queries by keys, laid out as tensor cores leave the scores. Each block of 8
/// queries by 16 keys is 128 floats, four for each lane. So a warp loads whole lines,
/// whatever the length of a row.
namespace plumb::backend::cuda::attention {

bool can_pack_bias(const plan::Attention& work, const std::vector<plan::Buffer>& buffers);

/// With the strides of the packed form, in which rows and keys are padded to whole blocks.
plan::View packed_bias_view(const plan::View& bias);

PackedConstant pack_bias(const plan::View& bias);

}  // namespace plumb::backend::cuda::attention
