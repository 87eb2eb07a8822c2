#pragma once

#include "model/graph.h"
#include "plumb/monitor.h"

namespace plumb::model {

/// Names the attributes and inputs of standard operators that their opset lacks. Nothing reads
/// them, the reference included, so no check would show that one is misspelt.
void warn_of_undefined_parts(const Model& model, const Monitor& monitor);

}  // namespace plumb::model
