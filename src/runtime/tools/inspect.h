#pragma once

#include "runtime/context/resources.h"
#include "runtime/engine/variant.h"

namespace plumb::runtime {

/// The kernels of a segment, with the tactics that they have at these sizes.
std::vector<KernelInfo> describe_kernels(const Variant& variant, const CompiledSegment& segment,
                                         const Bindings& sizes, const backend::Launch* launch);

/// A whole If, Loop or custom operator as one kernel.
KernelInfo describe_host_step(const Variant& variant, const plan::HostStep& step);

}  // namespace plumb::runtime
