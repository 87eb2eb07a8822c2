#include "plan/coordinates.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"

namespace plumb::plan {

const ir::Node& producer_behind_views(const ir::Value& value) {
  const ir::Node* node = value.producer;
  while (is_view(*node)) node = node->inputs[0]->producer;
  return *node;
}

Dims result_coordinates(const ir::Node& view, const Dims& coordinates) {
  if (const auto* transpose = view.as<ir::Transpose>())
    return permuted(coordinates, transpose->perm);
  ensure(view.is<ir::Reshape>(), "only a bijective view maps forwards");
  return reshape_coordinates(coordinates, view.inputs[0]->dims(), view.output()->dims());
}

Size dense_address(const Dims& dims, const ir::Axes& order) {
  Size address = 0;
  if (is_empty(dims)) return address;
  for (const int axis : order) address = address * dims[axis] + Size::index(axis, dims[axis]);
  return address;
}

Size row_major_address(const Dims& dims) {
  return dense_address(dims, row_major_order(static_cast<int>(dims.size())));
}

ir::Axes row_major_order(int rank) {
  ir::Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

ir::Axes channels_last_order(int rank) {
  ir::Axes order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

double count_at(const Dims& dims, const Bindings& sizes) {
  double result = 1;
  for (const Size& dim : dims) result *= static_cast<double>(dim.evaluate(sizes));
  return result;
}

}  // namespace plumb::plan
