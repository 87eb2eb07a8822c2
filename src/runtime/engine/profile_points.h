#pragma once

#include "import/import.h"

namespace plumb::runtime {

/// The symbols that the inputs' shapes bind, and that have a largest value.
std::vector<int> bounded_symbols(const import::Signature& signature);

/// Sizes to tune for, all of which the signature accepts: the typical ones, then a grid of at most
/// 64 over the bounded symbols, whose lines are a factor of 4 apart if that many allow it.
std::vector<Bindings> profile_points(const import::Signature& signature);

}  // namespace plumb::runtime
