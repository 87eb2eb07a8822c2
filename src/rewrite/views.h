#pragma once

#include "rewrite/coordinates.h"
#include "rewrite/match.h"

/// Looking through data movement, so that rules match what it means and not how it was spelled.
namespace plumb::rewrite {

/// A view, or a Remap with no mask: every element is one of the operand's.
bool only_rearranges(const Node& node);
/// Where an element of a view or a Remap comes from.
Dims source_coordinates(const Node& node, const Dims& coordinates);

/// An earlier value that holds the elements of a later one.
struct Origin {
  Value* value;
  Dims coordinates;
  Nodes path;  ///< The nodes in between.
};
/// The origins of value[coordinates], one for each rearrangement behind it, nearest first.
std::vector<Origin> origins_of(Value* value, Dims coordinates);

/// x[coordinates] over indices_over(dims): a reshape if it can be, else a Remap.
Value* select_elements(Builder& b, Value* x, const Dims& dims, const Dims& coordinates);

/// For a tensor of `dims` that broadcasts to `from`, the least dims that it must be broadcast to so
/// that it can follow a reshape of `from` into `to`, and the dims that it then has.
struct Regrouping {
  Dims before;
  Dims after;
};
Regrouping regroup(const Dims& dims, const Dims& from, const Dims& to);

}  // namespace plumb::rewrite
