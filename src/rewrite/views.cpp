#include "rewrite/views.h"

#include <algorithm>

namespace plumb::rewrite {
namespace {

constexpr size_t kLongestPath = 8;

Size address_of(const Dims& coordinates, const Dims& dims) {
  Size address;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    address = address * dims[axis] + coordinates[axis];
  return address;
}

}  // namespace

bool only_rearranges(const Node& node) {
  return is_view(node) || (node.is<ir::Remap>() && node.as<ir::Remap>()->mask.empty());
}

Dims source_coordinates(const Node& node, const Dims& coordinates) {
  const auto* remap = node.as<ir::Remap>();
  if (!remap) return operand_coordinates(node, coordinates);
  Dims result;
  for (const Size& at : remap->coordinates) result.push_back(at.with_indices(coordinates));
  return result;
}

std::vector<Origin> origins_of(Value* value, Dims coordinates) {
  std::vector<Origin> origins;
  Nodes path;
  while (only_rearranges(*value->producer) && path.size() < kLongestPath) {
    path.push_back(value->producer);
    coordinates = source_coordinates(*value->producer, coordinates);
    value = operand(value);
    origins.push_back({value, coordinates, path});
  }
  return origins;
}

Value* select_elements(Builder& b, Value* x, const Dims& dims, const Dims& coordinates) {
  if (x->count() == product(dims) &&
      address_of(coordinates, x->dims()) == address_of(indices_over(dims), dims))
    return b.reshape(x, dims);
  return remap(b, x, dims, coordinates);
}

Regrouping regroup(const Dims& dims, const Dims& from, const Dims& to) {
  Regrouping result{with_rank(dims, from.size()), Dims(to.size(), 1)};
  for (const DimRun& run : match_dims(from, to)) {
    if (product(part(result.before, run.from_begin, run.from_end)) == 1) continue;
    for (int k = run.from_begin; k < run.from_end; ++k) result.before[k] = from[k];
    for (int k = run.to_begin; k < run.to_end; ++k) result.after[k] = to[k];
  }
  return result;
}

}  // namespace plumb::rewrite
