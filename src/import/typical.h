#pragma once

#include <vector>

#include "import/symbols.h"

namespace plumb::import {

/// Values for the variables that satisfy every guard: an example's where there is one, and
/// otherwise near the preferred. Throws NeedsExample if the search finds none.
Bindings find_typical(const std::vector<Symbols::Variable>& variables,
                      const std::vector<Signature::Guard>& guards);

}  // namespace plumb::import
