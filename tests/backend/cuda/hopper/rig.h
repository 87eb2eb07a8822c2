#pragma once

#include <gtest/gtest.h>

#include <map>

#include "cases.h"

namespace plumb::backend::cuda::hopper {

using Outputs = std::map<plan::BufferId, std::vector<double>>;

/// Rounded to their buffers' types.
Outputs expected_outputs(const Case& c);
void expect_exact(const Outputs& got, const Outputs& expected);

/// Runs about `most` of the case's tactics on the GPU, as the case's architecture. Each must give
/// exact sums, and the same bits again.
void check(const Case& c, size_t most);

}  // namespace plumb::backend::cuda::hopper
