#pragma once

#include "plumb/tensor.h"

/// A mask, such as -1e9 added to a score, is so large that any error looks small beside it.
namespace plumb::accuracy {

/// The magnitude from which a tensor's values are masks: they are large, and nothing lies between
/// them and far smaller ones. Infinite if there are none.
double masks_begin(const Tensor& exact);

}  // namespace plumb::accuracy
