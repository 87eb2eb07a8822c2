#pragma once

#include <functional>
#include <vector>

#include "plumb/accuracy.h"

namespace plumb::accuracy {

/// Looks at one set of inputs, and says whether to go on to the next.
using CaseVisitor = std::function<bool(const Tensors& inputs)>;

/// Visits the inputs that the options ask for: those given, or seeded ones at the shapes given, and
/// then the sweep. Only the sweep keeps to CheckOptions::seconds, which count the visits too. Gives
/// the shapes for which there was no time.
std::vector<Shapes> for_each_case(const Engine& engine, const CheckOptions& options,
                                  const Monitor& monitor, const CaseVisitor& visit);

/// Whether there is only one set of inputs to visit.
bool has_one_case(const Engine& engine, const CheckOptions& options);

}  // namespace plumb::accuracy
