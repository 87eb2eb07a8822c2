#pragma once

#include <string>
#include <vector>

namespace plumb::runtime {

using Globs = std::vector<std::string>;

/// A few globs that match the labels that are `chosen`, and of the rest at most those `allowed`:
/// "/block.*/layer.1/Add". A label that holds a * or a ? of its own may bring others along, since
/// globs have no escapes.
Globs covering_globs(const std::vector<std::string>& labels, const std::vector<bool>& chosen,
                     const std::vector<bool>& allowed = {});

}  // namespace plumb::runtime
