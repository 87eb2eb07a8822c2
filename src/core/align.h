#pragma once

#include "plumb/tensor.h"

namespace plumb {

/// The tensor itself if its elements are aligned, or else a copy, after which the original is
/// evicted. ONNX puts weights at any offset in a file; the large ones stay mapped where they are,
/// and whatever reads their elements goes through this, or through Tensor::to or clone.
Tensor aligned(const Tensor& tensor);

}  // namespace plumb
