#pragma once

#include <string>
#include <unordered_set>

#include "model/graph.h"

namespace plumb::reference {

/// The tensors that lead, through no layer, to a size, an index or a comparison.
///
/// Where such a tensor depends on no float data it is computed in its declared type, because that
/// is what its author ran: floor(10 × 0.7f) is 7 in fp32, but 6 exactly.
std::unordered_set<std::string> tensors_that_decide(const model::Model& model);

}  // namespace plumb::reference
