#pragma once

#include "model/graph.h"

namespace plumb::model {

/// The opset that a node is written for. That is its own, unless it has only another's form, as
/// when a file's opset number was edited. Read as its own, it would lose its axes or its bounds.
int opset_of_form(const Node& node);

/// What a node that mixes two forms has of the one that its opset does not read: "input 1".
std::vector<std::string> parts_of_other_opsets(const Node& node);

}  // namespace plumb::model
