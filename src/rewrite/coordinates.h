#pragma once

#include <vector>

#include "ir/graph.h"

/// Index maps. Coordinates are one expression per dimension of a value; that of a dimension whose
/// extent is the constant 1 is always the constant 0.
namespace plumb::rewrite {

/// Runs of dimensions, one of each shape, that hold the same number of elements.
struct DimRun {
  int from_begin, from_end;
  int to_begin, to_end;
};
/// The shortest such runs that can be proved, for two shapes of one count.
std::vector<DimRun> match_dims(const Dims& from, const Dims& to);

Dims reshape_coordinates(const Dims& coordinates, const Dims& from, const Dims& to);
/// Those of an operand that is broadcast to the shape which `coordinates` are in.
Dims broadcast_coordinates(const Dims& coordinates, const Dims& operand);

/// Reshape and Transpose: each element of the operand appears exactly once.
bool is_bijective_view(const ir::Node& node);
/// Those, Slice and Broadcast: operators that strides can often stand for.
bool is_view(const ir::Node& node);
/// Where a view's element comes from.
Dims operand_coordinates(const ir::Node& view, const Dims& coordinates);

bool is_empty(const Dims& dims);

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const ir::Axes& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}
ir::Axes inverse(const ir::Axes& order);

}  // namespace plumb::rewrite
