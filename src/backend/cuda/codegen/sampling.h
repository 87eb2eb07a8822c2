#pragma once

#include <optional>

#include "plan/kernel/kernel.h"

namespace plumb::backend::cuda::codegen {

/// If the kernel interpolates along `axis`, as Resize and GridSample do: another axis along which
/// the places that it reads do not change, usually the channels. A thread that takes its vector
/// along that one works the places and the weights out once.
std::optional<int> axis_of_shared_places(const plan::Kernel& kernel, int axis);

}  // namespace plumb::backend::cuda::codegen
