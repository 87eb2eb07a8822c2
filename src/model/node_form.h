#pragma once

#include "model/graph.h"

namespace plumb::model {

/// The opset that a node is written for. That is its own, unless it has only another's form, as
/// when a file's opset number was edited. Read as its own, it would lose its axes or its bounds.
int opset_of_form(const Node& node);

}  // namespace plumb::model
