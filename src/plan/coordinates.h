#pragma once

#include "ir/graph.h"
#include "rewrite/coordinates.h"

/// Index maps: those that the rewrites use too, and those that only addresses need.
namespace plumb::plan {

using rewrite::broadcast_coordinates;
using rewrite::DimRun;
using rewrite::inverse;
using rewrite::is_bijective_view;
using rewrite::is_empty;
using rewrite::is_view;
using rewrite::match_dims;
using rewrite::operand_coordinates;
using rewrite::permuted;
using rewrite::reshape_coordinates;

const ir::Node& producer_behind_views(const ir::Value& value);
/// Where a bijective view puts its operand's element.
Dims result_coordinates(const ir::Node& view, const Dims& coordinates);

/// The address, over indices_over(dims), in a dense array whose dimensions go from slowest to
/// fastest as `order` lists them.
Size dense_address(const Dims& dims, const ir::Axes& order);
Size row_major_address(const Dims& dims);
ir::Axes row_major_order(int rank);
/// 0, 2, 3, ..., 1.
ir::Axes channels_last_order(int rank);

/// The number of elements at these sizes, as a double, which cannot overflow.
double count_at(const Dims& dims, const Bindings& sizes);

}  // namespace plumb::plan
