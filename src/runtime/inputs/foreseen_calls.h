#pragma once

#include "plumb/engine.h"
#include "runtime/engine/variant.h"

namespace plumb::runtime {

/// Calls that the build options promise, and that may break an assumption of the primary plan:
/// those at the profile's smallest and largest shapes, and the first of a sequence.
std::vector<VariantExample> foreseen_calls(const Engine& engine);

}  // namespace plumb::runtime
